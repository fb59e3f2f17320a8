package policyclient

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"writ/events"
	"writ/services/decide/catalog"
)

// maxCachedCatalogs is the number of catalog versions in the cache. The older ones serve work that was decided just before a change.
const maxCachedCatalogs = 4

// Catalog is one compiled version of the tools and rules, with its source.
type Catalog struct {
	*catalog.Catalog
	Source *events.CatalogSource
}

type catalogCache struct {
	// versions is ordered newest first. loadMu serializes its writers.
	versions atomic.Pointer[[]*Catalog]
	loadMu   sync.Mutex
	changed  changeSignal
}

func (c *catalogCache) listVersions() []*Catalog {
	if versions := c.versions.Load(); versions != nil {
		return *versions
	}
	return nil
}

// CachedCatalog returns the newest cached catalog, or nil if none has been loaded. It does not block.
func (c *Client) CachedCatalog() *Catalog {
	if versions := c.catalogs.listVersions(); len(versions) > 0 {
		return versions[0]
	}
	return nil
}

// LoadCatalog returns the newest cached catalog. If the cache is empty, it fetches the catalog from the leader.
func (c *Client) LoadCatalog(ctx context.Context) (*Catalog, error) {
	return c.LoadCatalogVersion(ctx, 0)
}

// LoadCatalogVersion returns that version of the catalog if it is cached, and otherwise the newest.
// It fetches the catalog from the leader only if every cached version is older.
func (c *Client) LoadCatalogVersion(ctx context.Context, version uint64) (*Catalog, error) {
	versions := c.catalogs.listVersions()
	if len(versions) == 0 || versions[0].Version < version {
		return c.fetchCatalog(ctx, max(version, 1))
	}
	i := slices.IndexFunc(versions, func(cached *Catalog) bool { return cached.Version == version && version != 0 })
	return versions[max(i, 0)], nil
}

// ReloadCatalog fetches the current catalog from the leader.
func (c *Client) ReloadCatalog(ctx context.Context) (*Catalog, error) { return c.fetchCatalog(ctx, 0) }

// SyncCatalog resolves a difference between the cached catalog and that of route's partition, either of which may be
// the older one. The cache should reach minVersion. If minVersion is 0, SyncCatalog only fills an empty cache.
func (c *Client) SyncCatalog(ctx context.Context, route *Route, minVersion uint64) error {
	if minVersion > 0 && route.partition != c.primaryPartition() {
		return c.syncPartitions(ctx, route.partition)
	}
	_, err := c.LoadCatalogVersion(ctx, minVersion)
	return err
}

// fetchCatalog queries the leader for the catalog, unless minVersion is not 0 and another goroutine has already loaded it.
func (c *Client) fetchCatalog(ctx context.Context, minVersion uint64) (*Catalog, error) {
	c.catalogs.loadMu.Lock()
	defer c.catalogs.loadMu.Unlock()
	versions := c.catalogs.listVersions()
	if minVersion != 0 && len(versions) > 0 && versions[0].Version >= minVersion {
		return versions[0], nil
	}
	response, err := c.Query(ctx, nil, events.Query{Topic: events.TopicCatalogSource})
	if err != nil {
		return nil, err
	}
	if source := response.QueryResult.CatalogSource; len(versions) == 0 || versions[0].Version < source.Version {
		versions = append([]*Catalog{{catalog.Compile(source), source}}, versions[:min(len(versions), maxCachedCatalogs-1)]...)
		c.connector.SetFormat(source.Format)
		c.catalogs.versions.Store(&versions)
		c.catalogs.changed.broadcastChange()
	}
	return versions[0], nil
}
