import asyncio
import json

import agents
from openai.types.responses import Response, ResponseCompletedEvent, ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

import drivers
from writ.openai_agents import GuardedRunner, guard_agent

VARIANTS = ["run", "run_streamed"]
GUARDRAILS = ["tool_input", "agent_input", "run_input"]

agents.set_tracing_disabled(True)


class ScriptedModel(agents.Model):
    """Makes the calls that list_calls returns for each turn, and then responds with the tool outputs that it has read, as JSON."""

    def __init__(self, list_calls):
        self.list_calls = list_calls

    async def get_response(self, system_instructions, input, *args, **kwargs):
        outputs = [item for item in input if item.get("type") == "function_call_output"]
        calls = self.list_calls(len({item["call_id"].split("-")[-2] for item in outputs}))
        items = [ResponseFunctionToolCall(type="function_call", call_id=i, name=name, arguments=json.dumps(a)) for i, name, a in calls]
        text = ResponseOutputText(type="output_text", text=json.dumps([item["output"] for item in outputs]), annotations=[])
        message = ResponseOutputMessage(type="message", id="message", role="assistant", status="completed", content=[text])
        return agents.ModelResponse(output=items or [message], usage=agents.Usage(), response_id=None)

    async def stream_response(self, *args, **kwargs):
        response = Response.model_construct(id="response", output=(await self.get_response(*args, **kwargs)).output, usage=None)
        yield ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)


@agents.tool_input_guardrail
def block_tool_input(data):
    return agents.ToolGuardrailFunctionOutput.reject_content("blocked by the guardrail")


@agents.input_guardrail
async def block_input(context, agent, agent_input):
    await asyncio.sleep(0.3)  # If the guardrail ran in parallel, the call would reach writ first.
    return agents.GuardrailFunctionOutput(output_info=None, tripwire_triggered=True)


def build_agent(model=None, guardrail=None):
    tool_guardrails = [block_tool_input] if guardrail == "tool_input" else None
    tools = [agents.function_tool(function, tool_input_guardrails=tool_guardrails) for function in (drivers.refund, drivers.purchase)]
    return agents.Agent(name="support", model=model, tools=tools, input_guardrails=[block_input] if guardrail == "agent_input" else [])


def run_worker(url, token, ready_event):
    drivers.serve_tools(url, token, guard_agent(build_agent()), ready_event)


def run_agent(job):
    try:
        asyncio.run(run_conversation(job))
    except agents.InputGuardrailTripwireTriggered:
        job.write_report(error="blocked by the guardrail")


async def run_conversation(job):
    client, state_path = job.connect(), job.directory / "state.json"
    agent = build_agent(ScriptedModel(job.list_calls), job.guardrail)
    guard_agent(agent, writ_tools=client.list_tools())
    runner = GuardedRunner(client, run=job.directory.name)
    run_input = await agents.RunState.from_string(agent, state_path.read_text()) if job.action else "Help the customer."
    if job.action == "reject":
        for interruption in run_input.get_interruptions():
            run_input.reject(interruption)
    run_config = agents.RunConfig(input_guardrails=[block_input] if job.guardrail == "run_input" else None)
    result = await getattr(runner, job.variant)(agent, run_input, run_config=run_config)
    if job.variant == "run_streamed":
        async for _ in result.stream_events():
            pass
    if result.interruptions:
        state_path.write_text(result.to_state().to_string())
        job.write_report(paused=runner.paused_operations)
    else:
        job.write_report(outputs=json.loads(result.final_output))
