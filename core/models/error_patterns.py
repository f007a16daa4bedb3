"""Regular expressions for providers' error messages. They match `ApiErrorResponse.error_text`, which is lower case.

A pattern with groups captures a number; the first group that matched holds it.
"""

_NUMBER = r"(\d[\d,]*)"

NO_CREDIT = (
    r"insufficient.?(quota|balance|credit|funds)|credit.balance|spend(ing)?.limit|billing_error|billing_hard_limit|"
    r"exceeded_current_quota|accountoverdue|arrearage|key limit exceeded|specified (workspace )?api usage limits|"
    r"budget has been exceeded|budget_exceeded|credits are depleted|have any credits|requires more credits|余额不足"
)
THROTTLING_ONLY = r"#token-limit|allocated quota exceeded"  # DashScope's rate limit has the code of an empty account
AFFORDABLE_TOKENS = rf"can only afford {_NUMBER}"
INVALID_KEY = r"authentication_error|invalid_api_key|api key not valid|incorrect api key|api key expired"

RATE_LIMIT = r"rate.?limit|too many requests|throttl|resource_exhausted|tokens per min|too many tokens, please wait"
TOKEN_RATE = r"tokens per (min|hour|day)|\b[io]?tp[mhd]\b"
TOKEN_RATE_LIMIT = rf"\blimit:? {_NUMBER}|{_NUMBER} (?:input )?tokens per min"
REQUESTED_TOKENS = rf"requested:? ~?{_NUMBER}"
INPUT_RATE_LIMIT = rf"{_NUMBER} input tokens per min|input_token_count, limit: {_NUMBER}"
LONG_RATE_LIMIT = r"per.?day|\b[rt]pd\b|\b(daily|weekly|monthly)\b|usage.limit"
RETRY_DELAY = r"(?:try again|retry|resets?) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|milli|[dhms])[a-z]*,? ?)+)"
RESET_FIELD = r"\bresets_(?:at|in_seconds)=(\d+)"

CONTEXT_OVERFLOW = (
    r"prompt is too long|input is too long|context.length.exceeded|context.window.exceeded|maximum context length|"
    r"exceed(s|ed)? (the |this )?(model(.s)? )?context (window|length|limit)|exceed max message tokens|"
    r"exceeded model token limit|too many tokens: |tokens in the prompt cannot exceed|"
    r"range of input length|prompt exceeds max length|code=1261\b|input token count.*exceeds the maximum|"
    r"exceeded max context length|exceed_context_size|exceeds the available context size|"
    r"context size has been exceeded|longer than the (maximum model|model.s context) length|maximum prompt length|"
    r"reduce the length of the messages|greater than the context length|context window exceeds limit|"
    r"tokens exceed the configured limit|prompt token count of \d+ exceeds|context length of only|n_keep.{0,20}n_ctx|"
    r"max size: \d+ tokens|tokens \+ .max_new_tokens. must be|maximum allowed input length|prompt too long"
)
CONTEXT_WINDOW = (
    r"(?:n_ctx(?:=|: | \()|tokens > |(?:context|prompt|model|input) length (?:is |of only |of )|"
    r"context window limit \(|prompt cannot exceed |limit for this model is |"
    r"context (?:size|length) \(|token limit:? |input length should be \[\d+, ?|tokens allowed \(|\+ \d+ > |"
    rf"(?:configured|exceeds the) limit of |while limit is |max size: |max_new_tokens. must be <= ){_NUMBER}|"
    rf"{_NUMBER} maximum context length"
)
PROMPT_TOKENS = rf"{_NUMBER}(?: in the messages| .?inputs?.? tokens| tokens from the input| \+ \d+ > )"
INPUT_ONLY = r"input|prompt|messages resulted"

REQUEST_SIZE = (
    r"request_too_large|(request|payload|entity|body|content) (is )?too large|payload size exceeds|"
    r"too many total text bytes|total message size \d+ exceeds|exceeded limit on max bytes"
)
IMAGE_COUNT = (
    r"too many images|too much media|number of (input )?images|many-image request|image count|"
    r"at most [1-9]\d* image|\d+ images, exceeding|maximum of \d+ images"
)
IMAGE_COUNT_LIMIT = rf"(?:> |at most |up to |maximum (?:allowed )?(?:of |is )|allowed in the request: ){_NUMBER}"
IMAGES = r"image|\bvision|multimodal"

OUTPUT_LIMIT = r"max.?(output.?|completion.?|new.?)?tokens|in the completion|maximum tokens you requested"
OUTPUT_LIMIT_TOO_LOW = r"tokens.{0,3} must be (greater|at least)|below minimum"

INVALID_TOOL_CALL = (
    r"tool_use_failed|failed to call a function|tool call validation failed|error parsing tool call|"
    r"failed to parse tool call|malformed_function_call|invalid sequence as part of tooluse"
)
RESPONSES_API_REQUIRED = (
    r"v1/responses|(use|only (supported|available) (in|on|via)) the responses (api|endpoint)|"
    r"not accessible via the /chat/completions|chatcompletion operation does not work"
)
STALE_THINKING = (
    r"bound to a different conversation|invalid.{0,3}signature|provided without its required|"
    r"encrypted.content|thinking.{0,60}cannot be modified|corrupted thought signature|item with id .rs_"
)
CONTENT_FILTER = r"content_filter|content management policy|content exists risk|data_inspection_failed"
CLIENT_ERROR = r"invalid_request|not_found_error|permission_error|badrequest|code=\w*(invalid|image|policy|residency)"
"""Inside a stream, the equivalent of a 4xx status."""
