import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, type BaseMessage, ToolMessage } from "@langchain/core/messages";

import { getNextCalls, type ModelScript, type RequestListener } from "./script.ts";

process.env.LANGSMITH_TRACING =
  process.env.LANGSMITH_TRACING_V2 =
  process.env.LANGCHAIN_TRACING =
  process.env.LANGCHAIN_TRACING_V2 =
    "false";

export function createScriptedModel(script: ModelScript, onRequest?: RequestListener): BaseChatModel {
  class ScriptedChatModel extends BaseChatModel {
    _llmType() {
      return "scripted";
    }

    override bindTools() {
      return this;
    }

    async _generate(messages: BaseMessage[]) {
      const outputs = messages.filter((message) => ToolMessage.isInstance(message)).map((message) => message.text);
      onRequest?.(outputs);
      const text = outputs.join("\n");
      return { generations: [{ text, message: new AIMessage({ content: text, tool_calls: getNextCalls(script, outputs.length) }) }] };
    }
  }
  return new ScriptedChatModel({});
}
