package config

// The values of SIEM.Format.
const (
	SIEMFormatOCSF = "ocsf"
	SIEMFormatOTLP = "otlp"
)

// SIEM is an endpoint that receives every audit record.
type SIEM struct {
	URL     string            `json:"url" doc:"The URL to post batches of records to. For otlp, the full path, such as https://collector:4318/v1/logs."`
	Format  string            `json:"format" enum:"ocsf,otlp" doc:"ocsf posts OCSF API Activity events as JSON Lines. otlp posts OTLP logs as protobuf."`
	Headers map[string]string `json:"headers,omitempty" doc:"HTTP headers for each request, such as Authorization."`
	Tenant  string            `json:"tenant,omitempty" doc:"Sends only this tenant's records. Default: all records."`
}
