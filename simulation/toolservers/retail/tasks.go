package retail

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"reflect"
)

// Task is one customer's request: the calls that fulfill it, and the records that those calls are expected to change.
type Task struct {
	ID             string  `json:"id"`
	UserID         string  `json:"user_id"`
	Calls          []Call  `json:"calls"`
	ChangedRecords Records `json:"changed"`
}

// Call is one step of a task.
type Call struct {
	Tool string         `json:"tool"`
	Args jsontext.Value `json:"args"`
	// ExpectedOutcome is "ok" or "error".
	ExpectedOutcome string `json:"expect"`
}

// LoadTasks reads tasks.jsonl in dir.
func LoadTasks(dir string) ([]Task, error) {
	data, err := os.ReadFile(filepath.Join(dir, "tasks.jsonl"))
	if err != nil {
		return nil, err
	}
	var tasks []Task
	for line := range bytes.Lines(data) {
		var task Task
		if err := json.Unmarshal(line, &task); err != nil {
			return nil, err
		}
		tasks = append(tasks, task)
	}
	return tasks, nil
}

// ResetUser restores the records of userID to their loaded values, and returns the records that had changed. Tasks of different
// users can therefore run concurrently. An empty userID resets all users.
func (s *Shop) ResetUser(userID string) Records {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Records{
		restoreRecords(s.current.Orders, s.initial.Orders, func(o Order) bool { return userID == "" || o.UserID == userID }),
		restoreRecords(s.current.Users, s.initial.Users, func(u User) bool { return userID == "" || u.ID == userID }),
	}
}

func restoreRecords[T any](current, initial map[string]T, isSelected func(T) bool) map[string]T {
	changed := map[string]T{}
	for id, record := range initial {
		if isSelected(record) && !reflect.DeepEqual(current[id], record) {
			changed[id], current[id] = current[id], record
		}
	}
	return changed
}

// String returns r as deterministic JSON.
func (r Records) String() string {
	text, err := encodeJSON(r)
	if err != nil {
		panic(err) // Records are decoded from JSON, so they always encode.
	}
	return text
}
