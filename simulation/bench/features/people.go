package main

import (
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"writ/events"
	"writ/events/api"
)

// maxPageLatency is the target for a console page.
const maxPageLatency = 100 * time.Millisecond

// measurePeople loads the console's pages while each of many people, in two tenants, has two grants, an untrusted read and a call that
// awaits approval. One in twenty has a standing approval.
func measurePeople(f *fixture) {
	f.startDefault()
	var personCount atomic.Int64
	var firstOpID string
	addPerson := func(n int) {
		number := personCount.Add(1)
		person := events.Principal{Tenant: []string{"globex", events.DefaultTenant}[number%2], Subject: fmt.Sprint("person-", number), Actor: "agent"}
		form := url.Values{
			"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "actor": {"helper"}, "max_calls": {"100"},
			"subject_token": {f.mintToken(person)}, "subject_token_type": {"urn:ietf:params:oauth:token-type:access_token"},
		}
		response, _ := f.sendHTTP(http.MethodPost, f.url+"/oauth/token", []byte(form.Encode()), "Content-Type", "application/x-www-form-urlencoded")
		caller, args := f.newAPICaller(decodeJSON[events.Token](f, response).AccessToken), fmt.Appendf(nil, `{"id":"account-%d"}`, n)
		f.commitIntent(caller, api.Intent{Tool: "fetch", Args: args})
		if id := f.sendExpecting(events.AwaitingApproval, caller, newIntent("ask", n, args)).ID; number == 1 {
			firstOpID = id
		}
		if number%20 == 0 {
			person.Actor, person.IsUser = "", true
			f.requestAPI(f.mintToken(person), "POST /v1/standings", []byte(`{"for":"1h","tools":["refund"]}`))
		}
	}
	loadAsOperator := f.signInToConsole(f.mintUserToken(api.OperatorPrefix+"bench", events.RoleOperator))
	loadAsPerson := f.signInToConsole(f.mintUserToken("person-1"))
	for _, size := range []int{1000, 10_000} {
		f.measureRow(row{name: "add a person api", stateSize: size, callerCount: setupCallerCount, runCount: size - int(personCount.Load()), isPrerequisite: true, run: addPerson})
		for _, page := range [][2]string{
			{"inbox", "/"}, {"operation", "/operations/" + firstOpID}, {"grants", "/grants"}, {"grants of a subject", "/grants?subject=person-1"},
			{"grants search in vain", "/grants?q=nobody"}, {"standing approvals", "/grants?only=standing"}, {"tools", "/tools"}, {"audit", "/audit"},
		} {
			f.measureRow(row{name: "operator's " + page[0] + " page", stateSize: size, maxLatency: maxPageLatency, run: func(int) { loadAsOperator(page[1]) }})
			f.measureRow(row{name: "person's " + page[0] + " page", stateSize: size, maxLatency: maxPageLatency, run: func(int) { loadAsPerson(page[1]) }})
		}
		f.measureRow(row{name: "operator's overview page", stateSize: size, maxLatency: maxPageLatency, run: func(int) { loadAsOperator("/overview") }})
	}
}
