package bus

import (
	"fmt"

	"github.com/nats-io/nkeys"

	"writ/events/keyring"
)

// The accounts are isolated: only executorsAccount imports from others, and only servicesAccount has JetStream.
const (
	servicesAccount = "WRIT"
	callersAccount  = "WRIT_CALLERS"
	authAccount     = "WRIT_AUTH"
	// systemAccount is used to query the servers' settings and to list and close connections. writ's user has no other permission
	// there.
	systemAccount = "SYS"
)

const userLabelPrefix = "nats user "

// BuildAccountsConfig returns the section of a nats-server configuration that defines writ's accounts. It contains only public
// keys.
func BuildAccountsConfig(keys *keyring.Keyring) string {
	exports, imports := formatExecutorRoutes()
	return fmt.Sprintf(`accounts {
  %[1]s: {jetstream: enabled, users: [{nkey: %[4]s}], exports: [%[16]s
  ]}
  %[14]s: {users: [{nkey: %[15]s}], mappings: {"$JS.API.>": "%[19]s>"}, imports: [%[17]s
  ]}
  %[2]s: {users: [{nkey: %[5]s}]}
  %[3]s: {users: [{nkey: %[6]s}]}
  %[9]s: {users: [{nkey: %[10]s, permissions: {publish: [%[11]q, %[12]q, %[13]q], subscribe: "_INBOX.>"}}], exports: [%[18]s]}
}
system_account: %[9]s
authorization {
  timeout: %[8]d
  auth_callout {
    account: %[3]s
    issuer: %[7]s
    auth_users: [%[4]s, %[5]s, %[6]s, %[10]s, %[15]s]
  }
}
`, servicesAccount, callersAccount, authAccount,
		deriveAccountUser(keys, servicesAccount).publicKey, deriveAccountUser(keys, callersAccount).publicKey, deriveAccountUser(keys, authAccount).publicKey,
		deriveCalloutIssuer(keys).publicKey, int(authTimeout.Seconds()), systemAccount, deriveAccountUser(keys, systemAccount).publicKey,
		varzSubject, fmt.Sprintf(connectionsSubject, "*"), fmt.Sprintf(kickSubject, "*"),
		executorsAccount, deriveAccountUser(keys, executorsAccount).publicKey, exports, imports, executorVarz.formatExport(), localJetStreamPrefix)
}

type keyPair struct {
	nkeys.KeyPair
	publicKey string
}

// deriveAccountUser returns the key pair of writ's own user in account.
func deriveAccountUser(keys *keyring.Keyring, account string) keyPair {
	return deriveNkey(keys, nkeys.PrefixByteUser, userLabelPrefix+account)
}

// deriveCalloutIssuer returns the key pair that signs callers' permissions.
func deriveCalloutIssuer(keys *keyring.Keyring) keyPair {
	return deriveNkey(keys, nkeys.PrefixByteAccount, "nats callout issuer")
}

func deriveNkey(keys *keyring.Keyring, kind nkeys.PrefixByte, label string) keyPair {
	pair, err := nkeys.FromRawSeed(kind, keys.Derive(label))
	if err != nil {
		panic(err) // only for an unknown kind, or a seed that is not 32 bytes
	}
	publicKey, err := pair.PublicKey()
	if err != nil {
		panic(err)
	}
	return keyPair{KeyPair: pair, publicKey: publicKey}
}
