"""A small run in each format: a task, then `cat part0`, `cat part1`, ... with the given outputs."""

import json

from tests import helpers

TASK = "Find the needle."
USER = {"role": "user", "content": TASK}


def command(number):
    return f"cat part{number}"


def arguments(number):
    return {"command": command(number)}


def each(outputs, entries):
    return [entry for number, text in enumerate(outputs) for entry in entries(number, text)]


def as_user_turns(outputs, call, wrap):
    def entries(n, text):
        return [{"role": "assistant", "content": call(n)}, {"role": "user", "content": wrap(text)}]

    return [USER, *each(outputs, entries)]


def fenced(number):
    return f"Let me look.\n\n```bash\n{command(number)}\n```"


def openai(outputs):
    turns = each(outputs, lambda n, text: helpers.turn(text, command(n), f"c{n}"))
    return {"id": "run", "messages": [USER, *turns]}


def openai_parts(outputs):
    return openai([[{"type": "text", "text": text}] for text in outputs])


def messages_as_a_string(outputs):
    return {"messages": json.dumps(openai(outputs)["messages"])}


def anthropic(outputs):
    def entries(n, text):
        use = {"type": "tool_use", "id": f"c{n}", "name": "Bash", "input": arguments(n)}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": text}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]

    return {"system": "Be brief.", "messages": [USER, *each(outputs, entries)]}


def claude_code(outputs):
    notice = "\n<system-reminder>\nA notice.\n</system-reminder>\n"
    entries = [
        {"type": m["role"], "sessionId": "s", "message": m, "toolUseResult": {"stdout": "raw"}}
        for m in anthropic([text + notice for text in outputs])["messages"]
    ]
    return [{"type": "summary", "leafUuid": "u", "summary": "A run"}, *entries]


def response_items(outputs):
    def entries(n, text):
        call = {"call_id": f"c{n}", "name": "shell", "arguments": json.dumps(arguments(n))}
        result = {"type": "function_call_output", "call_id": f"c{n}", "output": text}
        return [{"type": "reasoning", "summary": []}, {"type": "function_call", **call}, result]

    return each(outputs, entries)


def responses(outputs):
    response = {"output": response_items(outputs)}
    return {"responses_create_params": {"input": [USER]}, "response": response}


def codex(outputs):
    header = "Chunk ID: 1f\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"
    items = [{"type": "message", **USER}, *response_items([header + text for text in outputs])]
    entries = [{"type": "response_item", "payload": item} for item in items]
    return [{"type": "session_meta", "payload": {"id": "s"}}, *entries]


def mini_v1(outputs):
    wrap = "<returncode>0</returncode>\n<output>\n{}</output>".format
    patch = [{"role": "assistant", "content": fenced("s")}, {"role": "user", "content": "+patch"}]
    return {"messages": as_user_turns(outputs, fenced, wrap) + patch}


def mini_v2(outputs):
    messages = openai([json.dumps({"returncode": 0, "output": t}) for t in outputs])["messages"]
    return {"messages": [m | {"extra": {"raw_output": "raw"}} for m in messages]}


def inline_xml(outputs):
    def call(n):
        return f"<function=bash>\n<parameter=command>{command(n)}</parameter>\n</function>"

    return {"messages": as_user_turns(outputs, call, "OBSERVATION:\n{}".format)}


def hermes(outputs):
    def call(n):
        return f"<tool_call>{json.dumps({'name': 'bash', 'arguments': arguments(n)})}</tool_call>"

    return {"messages": as_user_turns(outputs, call, "<tool_response>\n{}</tool_response>".format)}


def swe_agent_steps(outputs, history):
    return [
        {"action": command(n), "observation": text, "messages": history[: 2 * n + 1]}
        for n, text in enumerate(outputs)
    ]


def swe_agent_text(outputs):
    history = as_user_turns(outputs, fenced, "{}\n(Open file: n/a)\nbash-$".format)
    return {"trajectory": swe_agent_steps(outputs, history), "history": history}


def swe_agent_calls(outputs):
    history = openai([f"OBSERVATION:\n{text}" for text in outputs])["messages"]
    for message in history[2::2]:
        message["tool_call_ids"] = [message.pop("tool_call_id")]
    return {"trajectory": swe_agent_steps(outputs, history), "history": history}


def openhands_events(outputs):
    def entries(n, text):
        return [
            {"id": 10 + n, "source": "agent", "action": "run", "args": arguments(n)},
            {"cause": 10 + n, "observation": "run", "content": text},
        ]

    task = {"id": 0, "source": "user", "action": "message", "args": {"content": TASK}}
    recall = {"cause": 0, "observation": "recall", "content": "alpha beta\n" * 80}
    return [task, recall, *each(outputs, entries)]


def openhands_output(outputs):
    return {"instance_id": "run", "history": openhands_events(outputs)}


def atif(outputs):
    def entries(n, text):
        call = {"tool_call_id": f"c{n}", "function_name": "bash", "arguments": arguments(n)}
        results = [{"source_call_id": f"c{n}", "content": text}, {"subagent_trajectory_ref": []}]
        step = {"step_id": n + 2, "source": "agent", "message": "", "tool_calls": [call]}
        return [step | {"observation": {"results": results}}]

    return {"steps": [{"step_id": 1, "source": "user", "message": TASK}, *each(outputs, entries)]}


def sharegpt(outputs):
    def entries(n, text):
        call = json.dumps({"name": "bash", "arguments": arguments(n)})
        return [{"from": "function_call", "value": call}, {"from": "observation", "value": text}]

    return {"conversations": [{"from": "human", "value": TASK}, *each(outputs, entries)]}


FORMATS = [
    *(openai, openai_parts, messages_as_a_string, anthropic, claude_code, responses, codex),
    *(mini_v1, mini_v2, inline_xml, hermes, swe_agent_text, swe_agent_calls),
    *(openhands_events, openhands_output, atif, sharegpt),
]


def saved(sample, outputs):
    """The text of a file, laid out as its scaffold would."""
    if sample in (claude_code, codex):
        return "".join(json.dumps(entry) + "\n" for entry in sample(outputs))
    return json.dumps(sample(outputs), indent=2)
