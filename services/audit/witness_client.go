package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	cosignature "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"writ/services/config"
)

const (
	maxWitnessResponseBytes = 64 << 10
	// maxWitnessAttempts limits the retries after a conflict, which another audit instance can cause.
	maxWitnessAttempts = 4
)

// The refusals of a witness.
var (
	errWitnessAhead    = errors.New("it has cosigned a longer log")
	errWitnessConflict = errors.New("it has cosigned a different history (status 422)")
	errWitnessUnknown  = errors.New("it does not know this origin, or the log's key")
)

// witnessRequest asks one witness to cosign a checkpoint, by the protocol c2sp.org/tlog-witness.
type witnessRequest struct {
	witness config.Witness
	// text is the checkpoint of tree without signatures, and signed is the same with the log's signatures.
	text, signed string
	tree         treeReader
	// knownSize is the size of the last checkpoint that the witness is believed to have cosigned. send updates it.
	knownSize int64
}

// send returns the witness's verified signature line.
func (r *witnessRequest) send(ctx context.Context) (string, error) {
	verifier, err := cosignature.NewVerifierForCosignatureV1(r.witness.Key)
	if err != nil {
		return "", fmt.Errorf("parse its key in audit.checkpoints.witnesses: %w", err)
	}
	size := r.tree.countRecords()
	r.knownSize = min(r.knownSize, size)
	for range maxWitnessAttempts {
		status, body, err := r.postCheckpoint(ctx)
		if err != nil {
			return "", err
		}
		switch status {
		case http.StatusOK:
			n, err := note.Open([]byte(r.text+"\n"+body), note.VerifierList(verifier))
			if err != nil {
				return "", fmt.Errorf("its response has no valid cosignature by the configured key: %w", err)
			}
			r.knownSize = size
			return formatSignatureLine(n.Sigs[0]), nil
		case http.StatusConflict:
			knownSize, err := strconv.ParseUint(strings.TrimSuffix(body, "\n"), 10, 63)
			if err != nil {
				return "", fmt.Errorf("it returned status 409 with the body %.40q, expected a tree size", body)
			}
			if r.knownSize = int64(knownSize); r.knownSize > size {
				return "", fmt.Errorf("%w: %d records, and this log has %d", errWitnessAhead, r.knownSize, size)
			}
		case http.StatusUnprocessableEntity:
			return "", errWitnessConflict
		case http.StatusNotFound, http.StatusForbidden:
			return "", fmt.Errorf("%w (status %d)", errWitnessUnknown, status)
		default:
			return "", fmt.Errorf("it returned status %d, expected 200", status)
		}
	}
	return "", fmt.Errorf("it returned status 409 to %d consecutive requests", maxWitnessAttempts)
}

// postCheckpoint sends the checkpoint with a consistency proof from r.knownSize.
func (r *witnessRequest) postCheckpoint(ctx context.Context) (status int, body string, err error) {
	request := fmt.Appendf(nil, "old %d\n", r.knownSize)
	if r.knownSize > 0 {
		proof, err := tlog.ProveTree(r.tree.countRecords(), r.knownSize, r.tree)
		if err != nil {
			return 0, "", fmt.Errorf("compute the consistency proof: %w", err)
		}
		for _, hash := range proof {
			request = fmt.Appendf(request, "%s\n", hash)
		}
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(r.witness.URL, "/")+"/add-checkpoint", bytes.NewReader(append(request, "\n"+r.signed...)))
	if err != nil {
		return 0, "", errors.New("its url in audit.checkpoints.witnesses is not valid") // err is omitted: it quotes the URL, which may contain a secret
	}
	resp, err := sendWithoutRedirects(req)
	if err != nil {
		return 0, "", err
	}
	response, err := io.ReadAll(io.LimitReader(resp.Body, maxWitnessResponseBytes))
	return resp.StatusCode, string(response), errors.Join(err, resp.Body.Close())
}

// sendWithoutRedirects sends req only to its own URL, because a redirect could send its headers to another host. Its errors omit
// the URL, which may contain a secret.
func sendWithoutRedirects(req *http.Request) (*http.Response, error) {
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, urlErr.Err
	}
	return resp, err
}
