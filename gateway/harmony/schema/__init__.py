"""JSON Schema: checked, brought to one normal form, and shown to the model as TypeScript."""
