package agenthost

import (
	"strings"

	"writ/events/canon"
)

const (
	// sessionWorkload is the workload of a host session. projectSeparator precedes its project.
	sessionWorkload, projectSeparator = "writ connect", " in "
	maxWorkloadLength                 = 250
)

// FormatWorkload returns the workload of a host session whose working directory is project, which may be empty. An approver needs
// that directory to interpret a relative path in the arguments.
func FormatWorkload(project string) string {
	if project == "" {
		return sessionWorkload
	}
	return canon.Truncate(sessionWorkload+projectSeparator+canon.EscapeInvisible(project), maxWorkloadLength)
}

// ParseProject returns the project in a workload from FormatWorkload, or "" for any other workload.
func ParseProject(workload string) string {
	if project, ok := strings.CutPrefix(workload, sessionWorkload+projectSeparator); ok {
		return project
	}
	return ""
}

// IsSessionWorkload reports whether workload is from FormatWorkload.
func IsSessionWorkload(workload string) bool {
	return workload == sessionWorkload || ParseProject(workload) != ""
}
