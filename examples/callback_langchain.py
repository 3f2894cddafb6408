"""Reports a graph's model calls as those of one agent. Any LangChain runnable takes the same `config`."""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from keelwatch import Monitor

model = ChatOpenAI(model="gpt-4o-mini")


def answer(state: MessagesState) -> dict:
    return {"messages": [model.invoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
config = {"callbacks": [Monitor(agent_id="support-bot").langchain()], "configurable": {"thread_id": "c1"}}

print(graph.invoke({"messages": [("user", "Where is my order?")]}, config)["messages"][-1].content)
