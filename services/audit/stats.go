package audit

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/codec"
	"writ/projections"
)

const (
	slotSeconds   = 10
	slotDuration  = events.Time(slotSeconds * time.Second / time.Microsecond)
	maxPoints     = 2000
	maxStatsRange = 31 * 24 * time.Hour
)

// statsSlot identifies one tenant's statistics for one interval of slotSeconds.
type statsSlot struct {
	tenant indexTerm
	number int64
}

// slotCounts holds the statistics of one interval.
type slotCounts struct {
	maxLag       time.Duration
	countsByTool map[toolName]*callCounts
}

// slotRow is the stored form of slotCounts.
type slotRow struct {
	MaxLag time.Duration `msgpack:"l,omitempty"`
	Tools  []toolName    `msgpack:"n,omitempty"`
	Counts []*callCounts `msgpack:"c,omitempty"`
}

func (c *slotCounts) buildRow() *slotRow {
	row := &slotRow{MaxLag: c.maxLag}
	for tool, counts := range c.countsByTool {
		row.Tools, row.Counts = append(row.Tools, tool), append(row.Counts, counts)
	}
	return row
}

// getOrCreate returns valuesByKey[key], which it first sets to a new zero value if it is missing.
func getOrCreate[K comparable, V any](valuesByKey *map[K]*V, key K) *V {
	value := (*valuesByKey)[key]
	if value == nil {
		if *valuesByKey == nil {
			*valuesByKey = map[K]*V{}
		}
		value = new(V)
		(*valuesByKey)[key] = value
	}
	return value
}

func (c *slotCounts) getToolCounts(tool toolName) *callCounts {
	return getOrCreate(&c.countsByTool, tool)
}

func (p *partitionIndex) getSlotCounts(tenant string, t events.Time) *slotCounts {
	return getOrCreate(&p.countsBySlot, statsSlot{hashTerm(tenant), int64(t / slotDuration)})
}

// addOverloadedCalls counts the calls that were refused without a record of their own.
func (p *partitionIndex) addOverloadedCalls(refusals *events.RefusalCounts) {
	for _, refusal := range refusals.Counts {
		if refusal.Reason == events.Overloaded {
			counts := p.getSlotCounts(refusals.Tenant, refusals.Since).getToolCounts(newToolName(refusal.Upstream, refusal.Tool))
			counts.CallCount += refusal.Count
			counts.OverloadedCount += refusal.Count
		}
	}
}

// buildCountRows returns the rows for the open segment's counts: one per tenant and slot, and one per slot under the zero term for
// all tenants.
func (p *partitionIndex) buildCountRows() []projections.Row {
	var rows []projections.Row
	appendRow := func(key statsSlot, c *slotCounts) {
		rows = append(rows, projections.Row{Key: buildRowKey(p.partition, rowCounts, int64(key.tenant), key.number, p.openSegment.Number), Value: codec.Encode(c.buildRow())})
	}
	var totalsBySlot map[int64]*slotCounts
	for key, c := range p.countsBySlot {
		total := getOrCreate(&totalsBySlot, key.number)
		total.maxLag = max(total.maxLag, c.maxLag)
		for tool, counts := range c.countsByTool {
			total.getToolCounts(tool).merge(counts)
		}
		if key.tenant != 0 {
			appendRow(key, c)
		}
	}
	for number, c := range totalsBySlot {
		appendRow(statsSlot{number: number}, c)
	}
	return rows
}

// scanCounts calls add with the counts in the slots [from, to) of tenant, or of all tenants if tenant is zero.
func (p *partitionIndex) scanCounts(tenant indexTerm, from, to int64, add func(slot int64, row *slotRow)) error {
	p.mu.Lock()
	openSegmentNumber := p.openSegment.Number
	for key, c := range p.countsBySlot {
		if (tenant == 0 || key.tenant == tenant) && from <= key.number && key.number < to {
			add(key.number, c.buildRow())
		}
	}
	p.mu.Unlock()
	var decodeErr error
	err := p.store.Scan(buildRowKey(p.partition, rowCounts, int64(tenant), from), buildRowKey(p.partition, rowCounts, int64(tenant), to), func(key string, value []byte) bool {
		keySuffix := []byte(key[len(key)-16:])
		var row *slotRow
		// Skip a segment that was stored after the lock was released, because it was already counted above.
		if row, decodeErr = codec.Decode[slotRow](value); decodeErr == nil && int64(binary.BigEndian.Uint64(keySuffix[8:])) < openSegmentNumber {
			add(int64(binary.BigEndian.Uint64(keySuffix)), row)
		}
		return decodeErr == nil
	})
	return cmp.Or(err, decodeErr)
}

func (l *logSnapshot) computeStats(req *auditapi.Request) (*auditapi.Stats, error) {
	now := events.Now()
	if req.Since == 0 {
		req.Since = now.Add(-time.Hour)
	}
	if req.Since > now || req.Since < now.Add(-maxStatsRange) || req.StepSeconds > int(maxStatsRange.Seconds()) {
		return nil, newInvalidRequest("since must be within the last 31 days, and step must be at most 31 days")
	}
	step := int64(max(1, (req.StepSeconds+slotSeconds-1)/slotSeconds))
	firstSlot := int64(req.Since / slotDuration)
	from := firstSlot / step * step
	pointCount := (int64(now/slotDuration)-from)/step + 1
	if pointCount > maxPoints {
		return nil, newInvalidRequest("the request covers %d points, and the maximum is %d: use a longer step", pointCount, maxPoints)
	}
	stats := &auditapi.Stats{StepSeconds: int(step) * slotSeconds, Points: make([]auditapi.Point, pointCount)}
	countsByPoint, total := make([]callCounts, pointCount), new(slotCounts)
	addRow := func(slot int64, row *slotRow) {
		index := (slot - from) / step
		stats.Points[index].MaxLagMillis = max(stats.Points[index].MaxLagMillis, toMillis(row.MaxLag))
		for i, counts := range row.Counts {
			if countsByPoint[index].merge(counts); slot >= firstSlot {
				total.getToolCounts(row.Tools[i]).merge(counts)
			}
		}
	}
	for _, v := range l.views {
		if err := v.index.scanCounts(hashTerm(req.Tenant), from, from+pointCount*step, addRow); err != nil {
			return nil, err
		}
		if req.Tenant == "" {
			stats.Partitions = append(stats.Partitions, auditapi.PartitionStatus{Partition: v.index.partition, EntryCount: v.openSegment.Head.Seq, RecordCount: v.countRecords(), BacklogCount: v.backlogCount})
		}
	}
	for i := range stats.Points {
		stats.Points[i].Start, stats.Points[i].Counts = events.Time(from+int64(i)*step)*slotDuration, countsByPoint[i].buildCounts()
	}
	var allTools callCounts
	var countsByUpstream map[toolName]*callCounts
	for tool, counts := range total.countsByTool {
		allTools.merge(counts)
		getOrCreate(&countsByUpstream, toolName{Upstream: tool.Upstream}).merge(counts)
	}
	stats.Total, stats.Tools, stats.Upstreams = allTools.buildCounts(), listToolCounts(total.countsByTool), listToolCounts(countsByUpstream)
	return stats, nil
}

// listToolCounts returns the counts in descending order of calls, and then by name.
func listToolCounts(countsByTool map[toolName]*callCounts) (list []auditapi.ToolCounts) {
	for tool, counts := range countsByTool {
		list = append(list, auditapi.ToolCounts{Upstream: tool.Upstream, Tool: tool.Tool, Counts: counts.buildCounts()})
	}
	slices.SortFunc(list, func(a, b auditapi.ToolCounts) int {
		return cmp.Or(cmp.Compare(b.CallCount, a.CallCount), cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Tool, b.Tool))
	})
	return list
}
