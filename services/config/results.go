package config

// Results configures the content filter for one upstream's arguments and results.
type Results struct {
	MaxBytes      int      `json:"max_bytes,omitzero" doc:"The maximum size of a result in bytes, enforced while it is read. Default 16777216."`
	MaxRows       int      `json:"max_rows,omitzero" doc:"The maximum length of an array in a result. Default 100000. If set explicitly, it also applies to text content that is JSON."`
	MaxDepth      int      `json:"max_depth,omitzero" doc:"The maximum nesting depth of a result. Default 128."`
	MediaTypes    []string `json:"media_types,omitempty" empty:"refuse" doc:"Patterns for the allowed media types of binary content. The type is detected from the bytes. Default: text, images, audio, video, fonts, PDF, SQLite, zip, gzip, tar and unrecognized data."`
	ActiveContent string   `json:"active_content,omitempty" enum:"inert,withhold,allow" doc:"How to treat HTML or SVG that an agent host could execute: make it inert, withhold it or allow it. Default inert."`
	Archives      Archives `json:"archives,omitzero" doc:"Limits for zip, gzip and tar content."`
	Clamd         string   `json:"clamd,omitempty" doc:"The socket path or HOST:PORT of a clamd. Every result must pass its scan."`
	Secrets       string   `json:"secrets,omitempty" enum:"redact,strict,keep" doc:"How to treat secrets in results. strict is redact, and also redacts any random-looking value next to a word such as key. The upstream's own credentials are redacted even with keep. Default redact."`
	PersonalData  []string `json:"personal_data,omitempty" enum:"email,phone,card,iban,ssn" doc:"The kinds of personal data to redact."`
	Evidence      bool     `json:"evidence,omitzero" doc:"Wrap the text of results in markers that identify it to a model as data."`
	URLs          URLs     `json:"urls,omitzero" doc:"The egress policy for URLs in arguments and results, and for the connections that writ opens for this upstream."`
}

// Archives limits the unpacked content of the archives in a result.
type Archives struct {
	MaxBytes   int `json:"max_bytes,omitzero" doc:"The maximum number of unpacked bytes in one result. Default 67108864."`
	MaxEntries int `json:"max_entries,omitzero" doc:"The maximum number of archive entries in one result. Default 10000."`
	MaxDepth   int `json:"max_depth,omitzero" doc:"The maximum nesting depth of archives. A .tar.gz counts as two levels. Default 3."`
}

// URLs is an egress policy. Link-local and cloud metadata addresses are refused unless Allow lists the exact address.
type URLs struct {
	Allow   []string `json:"allow,omitempty" empty:"refuse" doc:"Allowed destinations: host names, patterns such as *.example.com, IP addresses or CIDR ranges. If set, all other destinations are refused."`
	Deny    []string `json:"deny,omitempty" doc:"Denied destinations, in the same forms as allow. deny takes precedence over allow."`
	Private string   `json:"private,omitempty" enum:"allow,deny" doc:"Whether loopback and private addresses that are not listed under allow are permitted. Default allow, but deny under identity.hosts."`
}
