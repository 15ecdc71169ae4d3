// The Example buttons.

const TOOL = `{
 "type": "function",
 "function": {
  "name": "get_weather",
  "description": "Weather now.",
  "strict": true,
  "parameters": {
   "type": "object",
   "properties": {
    "city": {"type": "string"}
   },
   "required": ["city"],
   "additionalProperties": false
  }
 }
}`;

const FORMAT = `{
 "type": "json_schema",
 "json_schema": {
  "name": "reply",
  "strict": true,
  "schema": {
   "type": "object",
   "properties": {
    "answer": {"type": "string"},
    "sure": {"type": "boolean"}
   },
   "required": ["answer", "sure"],
   "additionalProperties": false
  }
 }
}`;

export function useExampleFormat(editor) {
  editor.replace(FORMAT);
}

/** The tools that are there stay as they were typed. */
export function addExampleTool(editor) {
  const { json, problem } = editor.read();
  if (problem) return editor.goToProblem();
  if (!json?.value.length) return editor.replace(`[${TOOL}]`);
  if (json.value.some((tool) => tool?.function?.name === "get_weather")) return;
  editor.replace(`${json.source.slice(0, -1).trimEnd()},\n${TOOL}]`);
}
