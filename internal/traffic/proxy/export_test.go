package proxy

// BufferedBytes is the metric of that name, cheap enough to read all the time.
func (p *Proxy) BufferedBytes() int64 { return p.backend.Stats().BufferedBytes }
