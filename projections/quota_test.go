package projections

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"writ/events"
	"writ/events/logentry"
)

// naiveCharge is a charge of the naive model. Its amount is in hundredths.
type naiveCharge struct {
	charge            []events.QuotaCharge
	indexes           []uint64
	callRef           events.Ref
	time              events.Time
	amount            int
	isHeld, isExpired bool
}

// quotaModel drives one quota of a State, and keeps every charge in a list.
type quotaModel struct {
	*testing.T
	state   *State
	store   MemoryStore
	now     events.Time
	window  time.Duration
	charges []*naiveCharge
}

func newQuotaModel(t *testing.T, window time.Duration) *quotaModel {
	m := &quotaModel{T: t, store: MemoryStore{}, now: 1_800_000_000_000_000}
	m.reopenState()
	m.setWindow(window)
	return m
}

func formatHundredths(amount int) string {
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%02d", amount/100, amount%100), "0"), ".")
}

func buildCharge(key byte, amount, limit int) events.QuotaCharge {
	return events.QuotaCharge{LedgerID: "q", Key: events.Hash{1, key}, Amount: formatHundredths(amount), Max: formatHundredths(limit)}
}

func (m *quotaModel) reopenState() {
	var err error
	if m.state != nil {
		err = m.state.Save(logentry.Head{})
	}
	if err == nil {
		m.state, err = Open(m.store)
	}
	if err != nil {
		m.Fatal(err)
	}
}

func (m *quotaModel) applyRecord(system *events.System, recordEvents ...events.Event) {
	m.state.Apply(1, &events.Record{Time: m.now, Command: events.Command{System: system}, Events: recordEvents})
}

func (m *quotaModel) advanceClock(delay time.Duration) {
	m.now = m.now.Add(delay)
	for _, c := range m.charges {
		c.isExpired = c.isExpired || c.time.Add(m.window) <= m.now
	}
}

func (m *quotaModel) setWindow(window time.Duration) {
	m.window = window
	m.applyRecord(&events.System{Configure: new(events.Configure)},
		events.Event{Kind: events.Configured, QuotaBindings: []events.QuotaBinding{{Name: "q", LedgerID: "q", WindowMicros: window.Microseconds()}}})
	m.advanceClock(0)
}

func (m *quotaModel) setClockBack(offset time.Duration) {
	previousClock := m.now
	m.now = m.now.Add(-offset)
	m.applyRecord(&events.System{PreviousClock: previousClock}, events.Event{Kind: events.ClockCorrected})
	for _, c := range m.charges {
		c.time = min(c.time, m.now)
	}
}

func (m *quotaModel) addCharge(key byte, amount int) {
	m.applyRecord(nil)
	c := &naiveCharge{charge: []events.QuotaCharge{buildCharge(key, amount, 0)}, callRef: events.Ref(len(m.charges) + 1), time: m.now, amount: amount, isHeld: true}
	c.indexes = m.state.AddQuotaCharges(c.callRef, c.charge)
	m.charges = append(m.charges, c)
}

// checkMeasurement compares the state's answer for a charge with that of a linear search.
func (m *quotaModel) checkMeasurement(key byte, amount, limit int) {
	got := buildCharge(key, amount, limit)
	want, used := got, 0
	var liveCharges []*naiveCharge
	for _, c := range m.charges {
		if c.isHeld && !c.isExpired && c.charge[0].Key == got.Key {
			liveCharges, used = append(liveCharges, c), used+c.amount
		}
	}
	if used+amount > limit {
		want.Used = formatHundredths(used)
		for _, c := range liveCharges {
			if used -= c.amount; used+amount <= limit {
				want.RetryAt = c.time.Add(m.window)
				break
			}
		}
	}
	if m.state.MeasureQuotaCharge(&got, m.now); got != want || m.state.Err() != nil {
		m.Fatalf("after %d charges: got %#v and error %v, want %#v", len(m.charges), got, m.state.Err(), want)
	}
}

func TestQuotaLedgerMatchesNaiveModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, m := rand.New(rand.NewPCG(seed, 0)), newQuotaModel(t, time.Minute)
			keyCount := 1 + int(seed%4)
			for range 1200 {
				switch choice := random.IntN(1000); {
				case choice < 2:
					m.setWindow(time.Duration(1+random.IntN(120)) * time.Second)
				case choice < 4:
					m.setClockBack(time.Duration(1+random.IntN(30)) * time.Second)
				case choice < 8:
					m.advanceClock(time.Duration(random.IntN(60)) * time.Second)
				case choice < 20:
					m.reopenState()
				case choice < 200 && len(m.charges) > 0:
					c := m.charges[random.IntN(len(m.charges))]
					c.isHeld = !c.isHeld
					m.state.SetQuotaChargesHeld(c.callRef, c.charge, c.indexes, c.isHeld)
				default:
					m.advanceClock(time.Duration(random.IntN(3)) * 20 * time.Millisecond)
					m.addCharge(byte(random.IntN(keyCount)), random.IntN(100))
				}
				m.checkMeasurement(byte(random.IntN(keyCount)), random.IntN(200), random.IntN(1<<random.IntN(16)))
			}
			m.advanceClock(m.window)
			for range len(m.charges)/expiryBatchSize + 1 {
				m.applyRecord(nil)
			}
			m.reopenState()
			for key := range m.store {
				if strings.HasPrefix(key, m.state.quotaAccounts.prefix) || strings.HasPrefix(key, m.state.quotaNodes.prefix) {
					t.Fatalf("got the row %q after all charges expired, want none", key)
				}
			}
		})
	}
}

// countingStore counts the point reads of a Store.
type countingStore struct {
	Store
	readCount int
}

func (s *countingStore) Get(key string) ([]byte, error) {
	s.readCount++
	return s.Store.Get(key)
}

func TestQuotaWithBusyKeyReadsFewRows(t *testing.T) {
	const chargeCount = 100_000
	m := newQuotaModel(t, chargeCount*time.Millisecond)
	for range chargeCount {
		m.now = m.now.Add(time.Millisecond)
		m.addCharge(0, 100)
	}
	m.reopenState()
	store := &countingStore{Store: m.store}
	m.state.store = store
	for _, c := range []struct {
		name                 string
		idleTime             time.Duration
		amount, maxReadCount int
	}{{"a small charge at the limit", 0, 100, 14}, {"a charge of half the limit", 0, chargeCount * 50, 100}, {"a charge after many have expired", m.window / 3, chargeCount * 90, 200}} {
		store.readCount = 0
		m.advanceClock(c.idleTime)
		if m.checkMeasurement(0, c.amount, chargeCount*100); store.readCount > c.maxReadCount {
			t.Errorf("%s: got %d reads, want at most %d", c.name, store.readCount, c.maxReadCount)
		}
	}
}
