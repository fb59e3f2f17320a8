package decide_test

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"writ/events"
)

// A token is valid exactly if its subject is enabled, and was not revoked, disabled or enabled since the token was issued.
func TestSubjectRevocationMatchesModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := openTestPartition(t, "")
		operator := &events.Principal{Tenant: events.DefaultTenant, Subject: "operator:root", IsUser: true, Roles: []string{events.RoleOperator}}
		isValidByToken, isDisabledBySubject := map[*events.Principal]bool{}, map[string]bool{}
		var tokens []*events.Principal
		addToken := func(token *events.Principal, isValid bool) {
			tokens, isValidByToken[token] = append(tokens, token), isValid
		}
		drawSubject := func(t *rapid.T) string { return rapid.SampledFrom([]string{"alice", "bob"}).Draw(t, "subject") }
		t.Repeat(map[string]func(*rapid.T){
			"issue": func(t *rapid.T) {
				subject := drawSubject(t)
				addToken(&events.Principal{Tenant: events.DefaultTenant, Subject: subject, Actor: "clerk", GrantID: fmt.Sprint("root", len(tokens)), IssuedAt: p.Now}, !isDisabledBySubject[subject])
			},
			"delegate": func(t *rapid.T) {
				if len(tokens) == 0 {
					t.Skip()
				}
				parent := tokens[rapid.IntRange(0, len(tokens)-1).Draw(t, "parent")]
				if response, err := p.ExecuteCommand(&events.Command{Principal: parent, Action: &events.Action{Verb: events.Delegate, Terms: &events.GrantTerms{Actor: "child"}}}); err == nil {
					addToken(response.QueryResult.Principal, isValidByToken[parent])
				}
			},
			"change": func(t *rapid.T) {
				subject, verb := drawSubject(t), rapid.SampledFrom([]events.Verb{events.RevokeSubject, events.DisableSubject, events.EnableSubject}).Draw(t, "verb")
				p.sendCommand(&events.Command{Principal: operator, Action: &events.Action{Verb: verb, Subject: subject}})
				for _, token := range tokens {
					isValidByToken[token] = isValidByToken[token] && (token.Subject != subject || verb == events.EnableSubject)
				}
				isDisabledBySubject[subject] = verb == events.DisableSubject || verb == events.RevokeSubject && isDisabledBySubject[subject]
			},
			"": func(t *rapid.T) {
				p.Now = p.Now.Add(time.Millisecond)
				for index, token := range tokens {
					if _, err := p.ExecuteCommand(&events.Command{Principal: token, Query: &events.Query{Topic: events.TopicGrantChain}}); (err == nil) != isValidByToken[token] {
						t.Fatalf("token %d of %s: got %v, expected valid=%t", index, token.Subject, err, isValidByToken[token])
					}
				}
			},
		})
	})
}
