package memory

// IDBytes is the length of a stream ID.
const IDBytes = 16

// streamSum adds up a stream. Its trees of IDs come one after another: the nodes, then
// for each group its pending entries and those of each consumer.
type streamSum struct {
	bytes                        int64
	ids                          tree
	groups, consumers, producers tree
	inGroup                      bool // ids are a group's pending entries
	// index stands for a tree of the entries that are pending in any group. It is
	// the largest group's, and so too small if the groups wait for different entries.
	index int64
}

// StreamNode adds a listpack of entries under its first ID.
func (m *Meter) StreamNode(id []byte, size int64) {
	m.stream.bytes += m.blob(size)
	m.stream.ids.add(m.Model, id)
}

// Group starts a consumer group.
func (m *Meter) Group(name []byte) {
	m.endGroup()
	m.stream.groups.add(m.Model, name)
	m.stream.bytes += m.group
	m.stream.inGroup = true
}

// Pending adds an entry that the group has delivered.
func (m *Meter) Pending(id []byte) {
	m.stream.bytes += m.pending
	m.stream.ids.add(m.Model, id)
}

// Consumer starts a consumer of the group, given the start of its name and the name's length.
func (m *Meter) Consumer(name []byte, size int64) {
	m.endIDs()
	m.stream.consumers.add(m.Model, name)
	if m.runningSizes {
		size = m.sds(size)
	}
	m.stream.bytes += m.consumer + size
}

// Claimed adds a pending entry that the consumer holds.
func (m *Meter) Claimed(id []byte) { m.stream.ids.add(m.Model, id) }

// Producer starts a producer whose XADDs are idempotent.
func (m *Meter) Producer(name []byte) {
	m.stream.producers.add(m.Model, name)
	m.stream.bytes += m.alloc(24)
}

// Produced adds a message ID of that length, which the producer remembers.
func (m *Meter) Produced(size int64) { m.stream.bytes += m.alloc(32 + size) }

func (m *Meter) endIDs() {
	s := &m.stream
	pending := s.inGroup && s.ids.keys > 0
	bytes := s.ids.end(m.Model)
	s.bytes, s.inGroup = s.bytes+bytes, false
	if pending {
		s.index = max(s.index, bytes)
	}
}

func (m *Meter) endGroup() {
	m.endIDs()
	bytes := m.stream.consumers.end(m.Model)
	if m.runningSizes && m.stream.groups.keys > 0 {
		m.stream.bytes += bytes
	}
}

func (m *Meter) endStream() int64 {
	m.endGroup()
	s := &m.stream
	if m.runningSizes && s.groups.keys > 0 {
		s.bytes += s.index + s.groups.end(m.Model)
	}
	if m.runningSizes && s.producers.keys > 0 && m.server.Since(8, 8) {
		s.bytes += s.producers.end(m.Model)
	}
	return m.Model.stream + s.bytes
}
