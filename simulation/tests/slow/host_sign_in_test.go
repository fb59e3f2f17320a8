package slow

import (
	"net/http"
	"sync"
	"testing"

	"writ/simulation/testutil"
	"writ/simulation/testutil/signin"
)

func TestHostSignInSpansNodes(t *testing.T) {
	t.Parallel()
	s, _, _ := startMembers(t)
	firstURL, secondURL := "http://"+s.Nodes[0].Address, "http://"+s.Nodes[1].Address
	link, err := s.RunCommand(t.Context(), s.Nodes[0].Dir, "console", "--subject", "alice")
	testutil.RequireNoError(t, err)
	alice := signin.NewSession(t, secondURL).RedeemLink(link)
	atFirst := signin.RegisterClient(t, firstURL, "Editor")
	atSecond := new(*atFirst)
	atSecond.BaseURL = secondURL
	getStatus := func(token string) int {
		return signin.NewSession(t, firstURL).SendRequest("GET", "/v1/grants", "", "Authorization", "Bearer "+token).Status
	}

	tokens := atSecond.RefreshTokens(atFirst.RedeemCode(alice.AllowRequest(atSecond.BuildAuthorizationURL()).Query().Get("code")).RefreshToken)
	if got := getStatus(tokens.AccessToken); got != http.StatusOK || len(alice.ListHosts()) != 1 {
		t.Fatalf("got %+v and HTTP %d, want one connected host with a valid token", tokens, got)
	}

	var responses [2]signin.TokenResponse
	var group sync.WaitGroup
	for index, host := range []*signin.Client{atFirst, atSecond} {
		group.Go(func() { responses[index] = host.RefreshTokens(tokens.RefreshToken) })
	}
	group.Wait()
	if responses[0].Error != "invalid_grant" && responses[1].Error != "invalid_grant" {
		t.Errorf("one refresh token at two nodes: got %+v, want at least one refusal", responses)
	}
	for _, response := range append(responses[:], tokens) {
		if got := getStatus(response.AccessToken); got != http.StatusUnauthorized {
			t.Errorf("after the reuse, an access token gets HTTP %d, want 401", got)
		}
	}
}
