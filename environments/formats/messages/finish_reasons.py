"""What the reason means that a provider gives for the end of a reply."""

from environments.trajectory import Stop

_REASONS: dict[Stop | None, str] = {
    # The model ended it, if only with a call that the provider could not read.
    None: """stop stop_sequence end_turn eos eos_token end complete completed normal
        tool_calls tool_call tool_use function_call function_call_filter malformed_function_call
        malformed_response unexpected_tool_call too_many_tool_calls malformed_model_output
        malformed_tool_use""",
    Stop.TOKEN_LIMIT: """length max_tokens max_output_tokens model_length repetition
        model_context_window_exceeded""",
    Stop.REFUSED: """content_filter content_filtered refusal sensitive guardrail_intervened
        error_toxic safety recitation language blocklist prohibited_content spii""",
    Stop.ERROR: "error abort aborted insufficient_system_resource network_error",
}
_STOPS = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()}


def stop_for(reason: object, if_unknown: Stop | None) -> Stop | None:
    """None for a reply that is whole. Some servers give no reason for those.

    `Stop.ERROR` is for one that the provider broke off.
    """
    if not reason:
        return None
    name = str(reason).partition(":")[0].lower()  # Gemini writes “content_filter: SPII”
    return _STOPS.get(name, if_unknown)
