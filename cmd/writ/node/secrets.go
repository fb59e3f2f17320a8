package node

import (
	"strings"

	"writ/bus/datadir"
)

// listSecrets returns the node's secrets, other than those in its upstreams' commands, URLs, headers and environment.
func (n *Node) listSecrets() []string {
	secrets := n.credentials.ListSecrets()
	if keys, err := datadir.OpenCredential(n.Dir, false); err == nil { // The keyring may have been rotated since startup.
		secrets = append(secrets, keys.ListSecrets()...)
	}
	file := n.baseConfig.Load()
	if file == nil {
		return secrets
	}
	for _, issuer := range file.Identity.Issuers {
		if issuer.SignIn != nil {
			secrets = append(secrets, issuer.SignIn.ClientSecret)
		}
		if issuer.Introspection != nil {
			secrets = append(secrets, issuer.Introspection.ClientSecret)
		}
		if issuer.SCIM != nil {
			secrets = append(secrets, issuer.SCIM.Token)
		}
	}
	for _, endpoint := range file.Audit.SIEM {
		for name, value := range endpoint.Headers {
			if strings.EqualFold(name, "Authorization") {
				secrets = append(secrets, value[strings.IndexByte(value, ' ')+1:])
			}
		}
	}
	for _, webhook := range file.Notify.Webhooks {
		secrets = append(secrets, strings.TrimPrefix(webhook.Secret, "whsec_"))
		if webhook.Format == "slack" { // A Slack webhook's URL is its credential.
			secrets = append(secrets, webhook.URL)
		}
	}
	return secrets
}
