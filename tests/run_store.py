"""An agent that pays an invoice, and direct access to a store's tables."""

from contextlib import closing

from toolwire import Agent, tool
from toolwire.database.connection import Database
from toolwire.testing import ScriptedModel, call


def generate_reply(request):
    last_message = request.messages[-1]
    if last_message.results:
        return "Paid."
    return call("pay", invoice="A") if last_message.text == "Pay." else "Hello."


def create_agent(on_payment, store=None, **tool_options):
    @tool(**tool_options)
    def pay(invoice: str) -> str:
        """Pay an invoice."""
        on_payment(invoice)
        return "Receipt."

    return Agent(ScriptedModel(generate_reply, repeat=True), [pay], store=store)


def connect_database(store_url):
    return closing(Database(store_url.removeprefix("sqlite:///")))


def execute_sql(store_url, statement):
    with connect_database(store_url) as database:
        return database.execute(statement)
