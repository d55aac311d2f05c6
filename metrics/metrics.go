// Package metrics shows a Tamer's figures to Prometheus. It is apart from
// package keytamer, so that the hook alone does not bring in the Prometheus client.
//
//	prometheus.MustRegister(metrics.NewCollector(tamer.Stats))
//
// For several Tamers, register each through prometheus.WrapRegistererWith and a label of your own.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/keytamer-dev/keytamer"
	"github.com/keytamer-dev/keytamer/internal/traffic/collector"
)

// NewCollector returns a collector that calls stats at each scrape.
func NewCollector(stats func() keytamer.Stats) prometheus.Collector { return collector.New(stats) }
