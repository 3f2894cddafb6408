"""Reports the calls of Google's genai client. It reads GEMINI_API_KEY."""

from google import genai

from keelwatch import Monitor

client = Monitor(agent_id="support-bot").wrap(genai.Client())

chat = client.chats.create(model="gemini-2.5-flash", config={"system_instruction": "Be brief."})
print(chat.send_message("Where is my order?").text)
