package node

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"writ/cmd/writ/hostsession"
)

func TestPublicListenerOmitsKeyringRoutes(t *testing.T) {
	n := &Node{mux: http.NewServeMux()}
	n.isReady.Store(true)
	n.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	for path, expectedStatus := range map[string]int{"/mcp": http.StatusNoContent, AdminPath + "backup": http.StatusNotFound, "/%61dmin/backup": http.StatusNotFound, hostsession.OpenPath: http.StatusNotFound} {
		response := httptest.NewRecorder()
		if n.servePublicHTTP(response, httptest.NewRequest(http.MethodPost, path, nil)); response.Code != expectedStatus {
			t.Errorf("%s: got status %d, expected %d", path, response.Code, expectedStatus)
		}
	}
}
