package sim

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/simulation/testutil"
)

// issuerURL is the external issuer of some holders' tokens.
const issuerURL = "https://issuer.invalid"

// renameMode is whether a configuration renames something and, if so, whether it declares renamed_from.
type renameMode int

const (
	notRenamed renameMode = iota
	renamedWithState
	renamedWithoutState
)

// policyEdits are the differences between a policy and bank.yaml.
type policyEdits struct {
	variant policyVariant
	// bankHostIndex selects the host in the URL of the upstream bank, and bankCredentialIndex selects the credential in that URL.
	bankHostIndex, bankCredentialIndex int
	// kitRename renames the upstream kit, and pageRename the object type page.
	kitRename, pageRename renameMode
	// hasExtendedOnceList adds args.n to the once list of refund.
	hasExtendedOnceList bool
	// quotasEnabled adds quotasYAML.
	quotasEnabled bool
}

// configuration is one version of the configuration file.
type configuration struct {
	policyEdits
	isIssuerRemoved bool
	// retention is zero if the file does not set it.
	retention time.Duration
}

func (e policyEdits) getKitName() string {
	if e.kitRename == notRenamed {
		return "kit"
	}
	return "ledger"
}

func (e policyEdits) formatYAML() string {
	replacements := []string{"bank.invalid/mcp", "bank" + strconv.Itoa(e.bankHostIndex) + ".invalid/mcp?api_key=" + strconv.Itoa(e.bankCredentialIndex)}
	if e.kitRename != notRenamed {
		replacements = append(replacements, "  kit:\n", "  ledger:\n"+map[renameMode]string{renamedWithState: "    renamed_from: [kit]\n"}[e.kitRename])
	}
	if e.pageRename != notRenamed {
		replacements = append(replacements, "type: page,", "type: sheet,"+map[renameMode]string{renamedWithState: " renamed_from: [page],"}[e.pageRename])
	}
	if e.hasExtendedOnceList {
		replacements = append(replacements, "refund: {once: [args.id]", "refund: {once: [args.id, args.n]")
	}
	if e.quotasEnabled {
		replacements = append(replacements, "\nrules:\n", "\n"+quotasYAML+"rules:\n")
	}
	return strings.NewReplacer(replacements...).Replace(e.variant.formatYAML())
}

// compiledPolicy holds the values that the services derive from one policyEdits.
type compiledPolicy struct {
	recordedPolicy []byte
	// listingsByContractVersion holds two editions of the tool listings, which differ in the contract of pay.
	listingsByContractVersion [2][]events.ToolListing
}

// compiledPolicies maps a policyEdits to its *compiledPolicy. All seeds share it.
var compiledPolicies sync.Map

func (e policyEdits) compilePolicy() *compiledPolicy {
	if cached, ok := compiledPolicies.Load(e); ok {
		return cached.(*compiledPolicy)
	}
	compiled := &compiledPolicy{recordedPolicy: testutil.Must(config.Parse("/bank.yaml", []byte(e.formatYAML()))).MarshalPolicy()}
	upstreamPolicies := testutil.Must(config.ParsePolicy(compiled.recordedPolicy)).UpstreamPolicies
	for edition := range compiled.listingsByContractVersion {
		for _, name := range slices.Sorted(maps.Keys(toolsByUpstream)) {
			listing := events.ToolListing{Upstream: strings.Replace(name, "kit", e.getKitName(), 1)}
			listing.Address = upstreamPolicies[listing.Upstream].Address
			for _, tool := range toolsByUpstream[name] {
				listing.Tools = append(listing.Tools, buildContract(tool, edition))
			}
			compiled.listingsByContractVersion[edition] = append(compiled.listingsByContractVersion[edition], listing)
		}
	}
	compiledPolicies.Store(e, compiled)
	return compiled
}

// sendConfiguration requests that c becomes the active configuration. The command's author is the index of c in
// p.requestedConfigurations, from which the model identifies it.
func (p *partition) sendConfiguration(c configuration) {
	c.quotasEnabled = p.hasQuotas() && (c.quotasEnabled || p.catalogSource.Format >= events.Format2) // Format 1 refuses quotas.
	settings := &events.Settings{RetentionMillis: c.retention.Milliseconds(), NoFile: c.retention == 0 && p.drawBool(0.5)}
	if !c.isIssuerRemoved {
		settings.Issuers = []events.Issuer{{URL: issuerURL, Tenants: tenants}}
	}
	compiled := c.compilePolicy()
	configure := &events.Configure{Policy: compiled.recordedPolicy, Author: strconv.Itoa(len(p.requestedConfigurations)), Settings: settings}
	p.requestedConfigurations = append(p.requestedConfigurations, c)
	p.ingress.sendCommand(&events.Command{System: &events.System{Format: events.Format2}}, nil)
	p.ingress.sendCommand(&events.Command{System: &events.System{Configure: configure, ToolListings: compiled.listingsByContractVersion[p.listedContractVersion]}}, nil)
}

// editConfiguration changes one setting of the active configuration.
func (p *partition) editConfiguration(*holder) {
	c := p.configuration
	switch pickRandom(p.simulation, "server", "server", "key", "upstream", "type", "once", "issuer", "retention") {
	case "server":
		c.bankHostIndex = 1 - c.bankHostIndex
	case "key":
		c.bankCredentialIndex = 1 - c.bankCredentialIndex
	case "upstream":
		c.kitRename = pickRandom(p.simulation, notRenamed, renamedWithState, renamedWithoutState)
	case "type":
		c.pageRename = pickRandom(p.simulation, notRenamed, renamedWithState, renamedWithoutState)
	case "once":
		c.hasExtendedOnceList = !c.hasExtendedOnceList
	case "issuer":
		c.isIssuerRemoved = !c.isIssuerRemoved
	case "retention":
		c.retention = pickRandom(p.simulation, 0, 0, 24*time.Hour, 1000*24*time.Hour)
	}
	p.sendConfiguration(c)
}

// loadIngressCatalog returns the ingress's cached catalog, and compiles it if there is none.
func (p *partition) loadIngressCatalog() *catalog.Catalog {
	if p.ingressCatalog == nil {
		p.ingressCatalog = catalog.Compile(p.catalogSource)
	}
	return p.ingressCatalog
}
