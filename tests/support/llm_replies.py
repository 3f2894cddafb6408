"""Replies in the shapes that providers and gateways give, for `LLMServer.reply`."""

from tests.support.llm_server import Raw, error

USAGE = {"prompt_tokens": 40, "completion_tokens": 0, "total_tokens": 40}


def chat(*choices, usage=USAGE):
    return Raw(200, {"object": "chat.completion", "choices": list(choices), "usage": usage})


def said(content, finish="stop", usage=USAGE, **message):
    return chat({"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}, usage=usage)


def anthropic_said(stop_reason, output_tokens=0):
    usage = {"input_tokens": 40, "output_tokens": output_tokens}
    return Raw(200, {"type": "message", "role": "assistant", "content": [], "stop_reason": stop_reason, "usage": usage})


AZURE_FILTER = Raw(
    400,
    {
        "error": {
            "message": "The response was filtered due to the prompt triggering Azure OpenAI's content management "
            "policy. Please modify your prompt and retry.",
            "param": "prompt",
            "code": "content_filter",
            "innererror": {"code": "ResponsibleAIPolicyViolation"},
        }
    },
)

FILTERS = {
    "azure": AZURE_FILTER,
    "azure, by its code alone": Raw(400, {"error": {"code": "content_filter", "message": "Abgelehnt."}}),
    "azure, on the output": said(None, "content_filter"),
    "openai": error(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy."),
    "openai, limited access": error(400, "Invalid prompt: we've limited access to this content for safety reasons."),
    "gemini, no message": chat({"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}),
    "gemini, no message and no reason": chat({"index": 0}),
    "gemini, its own reason": said("", "SAFETY"),
    "gemini, empty choices": chat(),
    "gemini, no choices": Raw(200, {"object": "chat.completion", "model": "gemini"}),
    "anthropic": error(400, "Output blocked by content filtering policy"),
    "anthropic, relayed": said("", "refusal"),
    "litellm": error(400, "litellm.BadRequestError: litellm.ContentPolicyViolationError: AzureException"),
    "litellm, a guardrail": error(400, {"error": "Violated guardrail policy"}),
    "bedrock": said("Sorry, the model cannot answer this question.", "guardrail_intervened"),
    "bedrock, filtered": said("", "content_filtered"),
    "openrouter": error(403, 'm requires moderation on OpenAI. Your input was flagged for "violence".'),
    "a gateway, inside a 200": Raw(200, {"error": {"code": 403, "message": "PROHIBITED_CONTENT"}}),
    "xai": error(403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO"),
    "deepseek": error(400, "Content Exists Risk"),
    "qwen": error(400, "InternalError.Algo.DataInspectionFailed: Input text data may contain inappropriate content."),
}
