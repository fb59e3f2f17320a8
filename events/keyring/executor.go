package keyring

import (
	"crypto/ed25519"
)

// ExportForExecutor returns an executor credential: a keyring that has k's keys for labels and k's signing keys for tokenTypes. Its
// other keys are useless in k's installation, and reveal nothing about k.
func (k *Keyring) ExportForExecutor(labels, tokenTypes []string) *Keyring {
	// The local keys are deterministic, so that the export of a rotated keyring descends from the previous export.
	file := keyringFile{Version: keyringVersion, Root: [32]byte(k.Derive("executor local root")), ExportedKeys: map[string][][32]byte{}}
	for _, g := range k.file.Generations {
		local := NewFromRoot(g.AuditSeed)
		file.Generations = append(file.Generations, generation{Created: g.Created, TokenSeed: [32]byte(local.Derive("executor local token")), AuditSeed: [32]byte(local.Derive("executor local audit"))})
	}
	for _, label := range labels {
		for _, key := range k.ListDataKeys(label) {
			file.ExportedKeys[label] = append(file.ExportedKeys[label], [32]byte(key))
		}
	}
	for _, tokenType := range tokenTypes {
		file.ExportedKeys[signingLabelPrefix+tokenType] = [][32]byte{[ed25519.SeedSize]byte(k.ListSigningKeys(tokenType)[0].Seed())}
	}
	return &Keyring{file: file}
}

// IsExecutorCredential reports whether k is a result of ExportForExecutor.
func (k *Keyring) IsExecutorCredential() bool { return len(k.file.ExportedKeys) > 0 }

// findExportedKeys returns the keys that an executor credential has for label, newest first, or nil.
func (k *Keyring) findExportedKeys(label string) (keys [][]byte) {
	for _, key := range k.file.ExportedKeys[label] {
		keys = append(keys, key[:])
	}
	return keys
}
