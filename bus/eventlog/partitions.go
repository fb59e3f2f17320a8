package eventlog

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"writ/bus/datadir"
)

// A replica is in sync if it contacted its leader within replicaContactTimeout and lags by fewer than maxReplicaLag entries.
const (
	replicaContactTimeout = 3 * time.Second
	maxReplicaLag         = 100
)

// CountInSyncReplicas returns the number of in-sync replicas for each of the first partitionCount partitions. It returns nil on a
// single server.
func (s *Store) CountInSyncReplicas(ctx context.Context, partitionCount int) []int {
	if !s.streams.IsClustered() {
		return nil
	}
	inSyncCounts := make([]int, partitionCount)
	var group sync.WaitGroup
	for partition := range inSyncCounts {
		group.Go(func() {
			stream, err := s.streams.JetStream().Stream(ctx, StreamPrefix+strconv.Itoa(partition))
			if err != nil || stream.CachedInfo().Cluster == nil || stream.CachedInfo().Cluster.Leader == "" {
				return
			}
			inSyncCounts[partition]++
			for _, replica := range stream.CachedInfo().Cluster.Replicas {
				// Under load, a healthy replica always lags a few entries behind what NATS reports as current.
				if !replica.Offline && replica.Active > 0 && replica.Active < replicaContactTimeout && (replica.Current || replica.Lag < maxReplicaLag) {
					inSyncCounts[partition]++
				}
			}
		})
	}
	group.Wait()
	return inSyncCounts
}

// CountPartitions returns the number of partitions, which is at least one. It includes every partition for which this node has a
// high-water mark, so that a deleted stream is detected.
func (s *Store) CountPartitions(ctx context.Context) (int, error) {
	count := 1
	includePartition := func(digits string) {
		if partition, err := strconv.ParseUint(digits, 10, 16); err == nil {
			count = max(count, int(partition)+1)
		}
	}
	markFiles, err := os.ReadDir(s.dataDir.Join(datadir.HeadsDir))
	if err != nil {
		return 0, err
	}
	for _, markFile := range markFiles {
		includePartition(markFile.Name())
	}
	if err := s.streams.Retry(ctx, func(ctx context.Context) error {
		lister := s.streams.JetStream().StreamNames(ctx)
		for name := range lister.Name() {
			includePartition(strings.TrimPrefix(name, StreamPrefix))
		}
		return lister.Err()
	}); err != nil {
		return 0, fmt.Errorf("list the partitions: %w", err)
	}
	return count, nil
}
