"""A scripted model and a tool as a LangGraph graph, with each step synced to SQLite.

`size STEPS CODE` prints the database's size after so many steps. `command LINE` runs one shell command, and
`resume` goes on with that turn and prints the result.
"""

import json
import os
import sqlite3
import subprocess
import sys
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

DATABASE = "graph.db"
mode, *arguments = sys.argv[1:]
steps = int(arguments[0]) if mode == "size" else 1


def extend(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


class State(TypedDict):
    # The default channel stores all messages again at each step, which would be no fair comparison.
    messages: Annotated[list, DeltaChannel(extend)]


def model(state):
    step = len(state["messages"]) // 2
    if step == steps:
        return {"messages": [AIMessage("done")]}
    call = {"name": "tool", "args": {"code": arguments[-1]}, "id": f"call_{step}"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def tool(state):
    (call,) = state["messages"][-1].tool_calls
    if mode == "size":
        result = os.urandom(100).hex()
    else:
        result = subprocess.check_output(call["args"]["code"], shell=True, text=True)
    return {"messages": [ToolMessage(result, tool_call_id=call["id"])]}


graph = StateGraph(State).add_node(model).add_node(tool).add_edge(START, "model").add_edge("tool", "model")
graph.add_conditional_edges("model", lambda state: "tool" if state["messages"][-1].tool_calls else END)
connection = sqlite3.connect(DATABASE, check_same_thread=False)
config = {"configurable": {"thread_id": "s"}, "recursion_limit": 2 * steps + 10}
first = None if mode == "resume" else {"messages": [HumanMessage("work")]}
messages = graph.compile(SqliteSaver(connection)).invoke(first, config, durability="sync")["messages"]
assert len(messages) == 2 * steps + 2
# Closing folds the write-ahead log in, so that it is not counted.
connection.close()
print(json.dumps(os.path.getsize(DATABASE) if mode == "size" else messages[-2].content))
