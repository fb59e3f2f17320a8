package identity

import (
	"errors"
	"fmt"

	"writ/services/config"
)

// minSCIMTokenLength makes a SCIM token infeasible to guess.
const minSCIMTokenLength = 32

// Provisioner is an issuer that may disable its subjects through SCIM.
type Provisioner struct {
	// SCIM has its default tenant resolved.
	config.SCIM
	IssuerName, IssuerURL string
	// MapSubject returns the subject for a value of the attribute SCIM.Subject.
	MapSubject func(attributeValue string) (string, error)
}

// FindProvisioner returns the issuer with that name if it has scim configured, and otherwise nil.
func (v *Verifier) FindProvisioner(issuerName string) *Provisioner {
	for _, external := range v.state.Load().issuers {
		if external.name == issuerName && external.SCIM != nil {
			provisioner := &Provisioner{SCIM: *external.SCIM, IssuerName: issuerName, IssuerURL: external.URL, MapSubject: external.addSubjectPrefix}
			if provisioner.Tenant == "" {
				provisioner.Tenant = external.Tenants[0]
			}
			return provisioner
		}
	}
	return nil
}

func (external *externalIssuer) checkSCIMConfig() error {
	switch scim := external.SCIM; {
	case scim == nil:
	case len(scim.Token) < minSCIMTokenLength:
		return fmt.Errorf("scim.token: has %d characters, expected at least %d", len(scim.Token), minSCIMTokenLength)
	case scim.Subject == "":
		return errors.New("scim.subject: must be set to userName or externalId, whichever has the same value as the subject")
	case scim.Tenant == "" && external.hasSeveralTenants():
		return fmt.Errorf("scim.tenant: must be set to one of %.80q", external.Tenants)
	case scim.Tenant != "" && !config.Match(external.Tenants, scim.Tenant):
		return fmt.Errorf("scim.tenant: %.80q is not one of the issuer's tenants %.80q", scim.Tenant, external.Tenants)
	}
	return nil
}
