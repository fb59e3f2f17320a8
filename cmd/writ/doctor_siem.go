package main

import (
	"fmt"
	"time"

	"writ/services/notify"
)

// maxSIEMLag is the lag above which the check of a SIEM fails.
const maxSIEMLag = 5 * time.Minute

func (r *checkResults) checkSIEM(statuses []notify.SIEMStatus) {
	for _, status := range statuses {
		lag := time.Duration(status.LagSeconds * float64(time.Second))
		detail := "has every record"
		if status.LagError != "" {
			detail = "has an unknown lag: " + status.LagError
		} else if lag > 0 {
			detail = fmt.Sprintf("is %s behind", lag.Round(time.Millisecond))
		}
		if status.SendError != "" {
			detail += "; the last attempt failed: " + status.SendError
		}
		r.addResult("siem", lag <= maxSIEMLag && status.LagError+status.SendError == "", fmt.Sprintf("audit.siem[%d] %s", status.Index, detail),
			"no record is lost, and writ retries: check the endpoint, and that an audit service runs; a new endpoint is behind until it has the whole log")
	}
}
