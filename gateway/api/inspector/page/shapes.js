// The shape that each JSON box needs. A check gives a `message` for a wrong one, and often a `fix`: the right text.

const FORMAT_TYPES = ["text", "json_object", "json_schema"];
const SCHEMA_KEYWORDS = ["type", "properties", "items", "enum", "anyOf", "oneOf", "allOf", "$ref", "$schema"];

const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const isBareFunction = (tool) => isObject(tool) && "name" in tool && (tool.type ?? "function") === "function";

export function checkObject({ value }) {
  if (!isObject(value)) return { message: "It must be a JSON object." };
}

export function checkTools({ value, source, members }) {
  if (members.has("tools")) return { message: "Give only the value of tools.", fix: members.get("tools") };
  if (!Array.isArray(value)) return { message: "It must be a JSON array.", fix: isObject(value) && `[${source}]` };
  const bare = value.findIndex((tool) => isBareFunction(tool) && !tool.function);
  if (bare >= 0) return { message: `Tool ${bare + 1} needs wrapping: {"type": "function", "function": {…}}.` };
}

export function checkFormat(json) {
  const { value, source, members } = json;
  if (!isObject(value) || FORMAT_TYPES.includes(value.type)) return checkObject(json);
  if (members.has("response_format")) {
    return { message: "Give only the value of response_format.", fix: members.get("response_format") };
  }
  const wrapped = (inner) => `{"type": "json_schema", "json_schema": ${inner}}`;
  const message = `A schema needs wrapping: ${wrapped('{"name": "reply", "schema": {…}}')}.`;
  if (members.has("schema")) return { message, fix: wrapped(source) };
  if (SCHEMA_KEYWORDS.some((keyword) => members.has(keyword))) {
    return { message, fix: wrapped(`{"name": "reply", "schema":\n${source}\n}`) };
  }
}
