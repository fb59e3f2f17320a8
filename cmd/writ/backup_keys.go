package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"writ/bus/backup"
	"writ/bus/datadir"
	"writ/bus/durable"
	"writ/bus/kms"
)

const (
	// exportedBackupKeyFile, in the data directory, contains the public key of the backup key that was last printed.
	exportedBackupKeyFile = "backup-key-exported"
	backupKeyWarning      = "Warning: this backup's key has not been exported from this data directory. If the directory is lost, the backup cannot be\n" +
		"decrypted. Run writ keys backup-key, and store its output on another machine, apart from the backups."
)

// backupKeyFlags holds the flags that select the keys of an encrypted backup.
type backupKeyFlags struct {
	recipients     []string
	identityFiles  []string
	passphraseFile string
	kmsURL         string
	isUnencrypted  bool
}

func (f *backupKeyFlags) addDecryptionFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.identityFiles, "identity", nil, "decrypt with the output of writ keys backup-key, or another age identity file (repeatable)")
	flags.StringVar(&f.passphraseFile, "passphrase-file", "", "file whose first line is the backup's passphrase")
	flags.StringVar(&f.kmsURL, "kms", "", "URL of the backup's KMS key")
}

func (f *backupKeyFlags) addEncryptionFlags(cmd *cobra.Command) {
	f.addDecryptionFlags(cmd)
	flags := cmd.Flags()
	flags.Lookup("identity").Usage = "with --mend: an age identity file that decrypts the earlier backup (repeatable)"
	flags.StringArrayVar(&f.recipients, "recipient", nil, "encrypt to this age public key, instead of the installation's backup key (repeatable)")
	flags.BoolVar(&f.isUnencrypted, "unencrypted", false, "write a plain zip file; unless you pass --without-keyring, anyone who reads it has operator access")
	cmd.MarkFlagsMutuallyExclusive("unencrypted", "passphrase-file", "recipient")
	cmd.MarkFlagsMutuallyExclusive("unencrypted", "passphrase-file", "kms")
}

func (f *backupKeyFlags) readPassphrase() (string, error) {
	content, err := os.ReadFile(f.passphraseFile)
	line, _, _ := strings.Cut(string(content), "\n")
	if line = strings.TrimSuffix(line, "\r"); err == nil && line == "" {
		err = fmt.Errorf("the first line of %s is empty, expected a passphrase", f.passphraseFile)
	}
	return line, err
}

// loadIdentities returns the decryption keys that the flags name.
func (f *backupKeyFlags) loadIdentities() (identities []age.Identity, err error) {
	for _, path := range f.identityFiles {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		parsed, err := age.ParseIdentities(strings.NewReader(string(content)))
		if err != nil { // Not wrapped: err could quote a secret.
			return nil, fmt.Errorf("%s is not an age identity file: expected lines that start with AGE-SECRET-KEY-", path)
		}
		identities = append(identities, parsed...)
	}
	if f.kmsURL != "" {
		identities = append(identities, kms.Key(f.kmsURL))
	}
	if f.passphraseFile == "" {
		return identities, nil
	}
	passphrase, err := f.readPassphrase()
	if err != nil {
		return nil, err
	}
	identity, err := age.NewScryptIdentity(passphrase)
	return append(identities, identity), err
}

// backupEncryption describes how a new backup is encrypted.
type backupEncryption struct {
	// recipients is empty for an unencrypted backup. descriptions has one element for each, and contains no secret.
	recipients   []age.Recipient
	descriptions []string
	// isKeyOnlyLocal is true if the only key of the backup may exist nowhere but in the data directory.
	isKeyOnlyLocal bool
}

func (e *backupEncryption) addRecipient(recipient age.Recipient, description string) {
	e.recipients, e.descriptions = append(e.recipients, recipient), append(e.descriptions, description)
}

// selectEncryption returns the encryption that the flags name. The default is the installation's backup key and, if the keyring is
// wrapped, its KMS key.
func (f *backupKeyFlags) selectEncryption(dataDir string) (e backupEncryption, err error) {
	for index, text := range f.recipients {
		parsed, err := age.ParseRecipients(strings.NewReader(text)) //nolint:staticcheck // Its replacement rejects the common X25519 keys.
		if err != nil || len(parsed) != 1 {                         // Not wrapped: text could be a private key.
			return e, newUsageError("--recipient number %d is not an age public key: expected one key that starts with age1", index+1)
		}
		e.addRecipient(parsed[0], fmt.Sprintf("%.62s", text))
	}
	if key := kms.Key(f.kmsURL); key != "" {
		e.addRecipient(key, key.String())
	}
	if f.passphraseFile != "" {
		passphrase, err := f.readPassphrase()
		if err != nil {
			return e, err
		}
		recipient, err := age.NewScryptRecipient(passphrase)
		e.addRecipient(recipient, "a passphrase")
		return e, err
	}
	if f.isUnencrypted || len(e.recipients) > 0 {
		return e, nil
	}
	stored, err := datadir.ReadStoredKeyring(dataDir)
	if err != nil {
		return e, err
	}
	identities, err := backup.DeriveIdentities(stored.Keyring)
	if err != nil {
		return e, err
	}
	recipient := identities[0].Recipient()
	if e.addRecipient(recipient, "the backup key "+recipient.String()); stored.KMSKey != "" {
		e.addRecipient(stored.KMSKey, stored.KMSKey.String())
		return e, nil
	}
	exported, _ := os.ReadFile(filepath.Join(dataDir, exportedBackupKeyFile)) // without the file, the warning is printed
	e.isKeyOnlyLocal = string(exported) != recipient.String()
	return e, nil
}

func newKeysBackupKeyCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "backup-key", Short: "Print the secret key that decrypts backups; store it on another machine", Args: cobra.NoArgs,
		Long: "Print the age identities that decrypt this installation's backups, for writ restore --identity. Whoever has this output and a\n" +
			"backup has the keyring. Only writ keys revoke adds a new key.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := a.requireOperator(); err != nil {
				return err
			}
			keys, err := datadir.OpenKeyring(a.dataDir, false)
			if err != nil {
				return err
			}
			identities, err := backup.DeriveIdentities(keys)
			if err = errors.Join(err, a.recordAdminAct(cmd.Context(), newOperatorAct(actBackupKeyExported))); err != nil {
				return err
			}
			for _, identity := range identities {
				if _, err := fmt.Fprintf(cmd.OutOrStdout(), "# public key: %s\n%s\n", identity.Recipient(), identity); err != nil {
					return err
				}
			}
			return durable.Replace(filepath.Join(a.dataDir, exportedBackupKeyFile), []byte(identities[0].Recipient().String()))
		},
	}
}
