package gateway

import "testing"

func TestReadLikeNameExcludesChanges(t *testing.T) {
	for name, expected := range map[string]bool{
		"query": true, "get_issue": true, "getIssue": true, "slack_list_channels": true, "tavily_search": true, "list_orders": true,
		"pay": false, "listen": false, "get_or_create": false, "delete_list": false, "findAndReplace": false, "run_query": false, "execute_query": false,
	} {
		if got := isReadLikeName(name); got != expected {
			t.Errorf("%s: got %t, expected %t", name, got, expected)
		}
	}
}
