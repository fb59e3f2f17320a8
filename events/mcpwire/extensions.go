package mcpwire

// The MCP extensions that writ relays.
const (
	AppsExtension   = MetaPrefix + "ui"
	SkillsExtension = MetaPrefix + "skills"
	TasksExtension  = MetaPrefix + "tasks"
)

// AppsSettings is the value of AppsExtension in the capabilities of a client that can show MCP Apps.
const AppsSettings = `{"mimeTypes":["text/html;profile=mcp-app"]}`

// The methods of SkillsExtension.
const (
	ListSkills    = "skills/list"
	GetSkill      = "skills/get"
	ReadDirectory = "resources/directory/read"
)

// ItemsFieldByMethod holds the result member in which each paginated method returns its items.
var ItemsFieldByMethod = map[string]string{
	"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources", "resources/templates/list": "resourceTemplates",
	ListSkills: "skills", ReadDirectory: "resources",
}
