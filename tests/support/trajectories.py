"""Trajectories of a tool loop, a RAG app and a conversation."""

from mlflow_prompteval.core import Document, Message, ModelResponse, Retrieval, ToolCall, ToolResult, Trajectory, Usage


def make_response(text="", *tool_calls):
    return ModelResponse(text, tool_calls, usage=Usage(10, 2), cost_usd=0.25, latency_s=0.01)


def make_tool_steps(order_id="A1", result="shipped", is_error=False, text=""):
    call = ToolCall("get_order", {"order_id": order_id}, f"call_{order_id}")
    return [make_response(text, call), ToolResult(call.id, result, is_error)]


def make_tool_loop(answer="yes", limit_reached=None, **tool_step_options):
    return Trajectory.from_steps([*make_tool_steps(**tool_step_options), make_response(answer)], limit_reached)


def make_retrieval(*document_ids, query="refunds"):
    return Retrieval(query, tuple(Document(document_id, f"text of {document_id}") for document_id in document_ids))


def make_conversation(answer="yes"):
    first_turn = [Message("user", "Where is my order?"), make_response("Which one?")]
    return Trajectory.from_steps([*first_turn, Message("user", "A1"), *make_tool_steps(), make_response(answer)])


def make_recording(answer="shipped"):
    """Two turns as Chat Completions messages. The second has a tool call."""
    call = {"id": "call_1", "type": "function", "function": {"name": "get_order", "arguments": '{"order_id": "A1"}'}}
    return [
        {"role": "user", "content": "Where is my order?"},
        {"role": "assistant", "content": "Which order is it?"},
        {"role": "user", "content": "It is A1."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "status: shipped"},
        {"role": "assistant", "content": answer},
    ]


RAG_APP_SOURCE = """
import mlflow


@mlflow.trace(span_type="RETRIEVER")
def search_documents(question):
    return [{"id": "policy", "page_content": "Refunds take ten days.", "metadata": {"doc_uri": "policy"}}]


@mlflow.trace(span_type="CHAT_MODEL")
def generate_answer(question, documents):
    span = mlflow.get_current_active_span()
    span.set_attribute("mlflow.chat.tokenUsage", {"input_tokens": 30, "output_tokens": 5, "total_tokens": 35})
    span.set_attribute("mlflow.llm.cost", {"total_cost": 0.5})
    return question.replace("q", "a")


@mlflow.trace(span_type="AGENT")
def answer_question(question):
    return generate_answer(question, search_documents(question))
"""
