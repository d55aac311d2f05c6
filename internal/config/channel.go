package config

import (
	"maps"
	"slices"
)

// Channel is a place to which keytamer serve sends alerts.
type Channel struct {
	// Type is the service. It is required.
	Type ChannelType `yaml:"type"`
	// URL is the service's webhook, or the address of Alertmanager. It or URLFile is required.
	URL Secret `yaml:"url"`
	// URLFile names a file that holds the URL.
	URLFile string `yaml:"url_file"`
	// Secret signs the messages of a webhook, DingTalk or Feishu. Without it they are not signed.
	Secret Secret `yaml:"secret"`
	// SecretFile names a file that holds the secret.
	SecretFile string `yaml:"secret_file"`
	// Owners limits the channel to the alerts of these owners. Without any it gets every alert.
	Owners []string `yaml:"owners"`
}

// ChannelType is a service that takes alerts.
type ChannelType string

// The services.
const (
	Webhook      ChannelType = "webhook"
	Alertmanager ChannelType = "alertmanager"
	Slack        ChannelType = "slack"
	DingTalk     ChannelType = "dingtalk"
	Feishu       ChannelType = "feishu"
	WeCom        ChannelType = "wecom"
)

// Takes reports whether the channel gets the alerts of an owner, which may be empty.
func (c Channel) Takes(owner string) bool {
	return len(c.Owners) == 0 || slices.Contains(c.Owners, owner)
}

func validateChannels(channels map[string]Channel) *Error {
	for _, name := range slices.Sorted(maps.Keys(channels)) {
		c, at := channels[name], "channels."+name
		if err := oneOf(at+".type", c.Type, Webhook, Alertmanager, Slack, DingTalk, Feishu, WeCom); err != nil {
			return err
		}
		switch {
		case c.Type == "":
			return invalid(at, "needs a type: webhook, alertmanager, slack, dingtalk, feishu or wecom")
		case (c.URL == "") == (c.URLFile == ""):
			return invalid(at, "needs either url or url_file")
		case c.URL != "" && c.URL.WebURL() == nil:
			return invalid(at+".url", "is not a URL that starts with https:// or http://")
		case c.Secret != "" && c.SecretFile != "":
			return invalid(at, "has both secret and secret_file; keep one")
		case (c.Secret != "" || c.SecretFile != "") && c.Type != Webhook && c.Type != DingTalk && c.Type != Feishu:
			return invalid(at, "has a secret, but %s takes no signature; its credentials are part of the URL", c.Type)
		}
	}
	return nil
}
