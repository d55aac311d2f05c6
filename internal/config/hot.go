package config

import "cmp"

// Hot says what a node is good for, and so when a key is hot.
type Hot struct {
	// Capacity is the calls a second that one node can serve. The default is 100,000.
	Capacity Count `yaml:"capacity"`
	// Share is the part of Capacity at which a key is hot. The default is 30 %.
	Share Percent `yaml:"share"`
	// Network is the bytes a second that a node's link carries. The default is 119 MB, one gigabit.
	Network Size `yaml:"network"`
	// NetworkShare is the part of Network at which a node nears its limit. The default is 80 %.
	NetworkShare Percent `yaml:"network_share"`
}

// DefaultHot applies where nothing else is set.
var DefaultHot = Hot{Capacity: 100_000, Share: 30, Network: 125_000_000, NetworkShare: 80}

// Or fills the zero fields of h from fallback.
func (h Hot) Or(fallback Hot) Hot {
	return Hot{cmp.Or(h.Capacity, fallback.Capacity), cmp.Or(h.Share, fallback.Share),
		cmp.Or(h.Network, fallback.Network), cmp.Or(h.NetworkShare, fallback.NetworkShare)}
}

// Rate returns the calls a second at which a key is hot.
func (h Hot) Rate() float64 { return h.Share.Of(float64(h.Capacity)) }

func (h Hot) validate() *Error {
	if h.Capacity < 0 || h.Network < 0 || !(h.Share >= 0 && h.Share <= 100 && h.NetworkShare >= 0 && h.NetworkShare <= 100) {
		return invalid("hot", "a limit cannot be negative, nor a share over 100%%")
	}
	return nil
}
