"""A Flask app and a Django app with a relay, for gunicorn. They store chats in $DATABASE."""

import os
import threading

from rxaisdk import ChatRequest, dump_messages
from rxaisdk import operators as ai
from rxaisdk.blocking import BlockingRelay
from rxaisdk.relay import Relay
from rxaisdk.transports import HttpChatTransport

upstream = HttpChatTransport(os.environ["UPSTREAM"])
view = threading.local()


def relay_for(execute, placeholder):
    def save(finish):
        if finish.message.text == "Unsavable":
            raise OSError("the disk is full")
        row = dump_messages(finish.messages), hasattr(view, "has_run")
        execute(f"INSERT INTO saves VALUES ({placeholder}, {placeholder})", row)

    return BlockingRelay(
        upstream, ai.map_text(lambda w: w.replace("secret", "***")), on_finish=save
    )


def flask_app():
    import sqlite3
    from contextlib import closing

    from flask import Flask, Response, request

    def execute(*statement):
        with closing(sqlite3.connect(os.environ["DATABASE"])) as database, database:
            database.execute(*statement)

    app, relay = Flask(__name__), relay_for(execute, "?")

    def answer(response):
        view.has_run = True
        if response is None:
            return Response(status=204)
        return Response(response.body, response.status_code, response.headers)

    @app.post("/chat")
    def send():
        return answer(relay.send(ChatRequest.from_json(request.get_data())))

    @app.get("/chat/<chat_id>/stream")
    def resume(chat_id):
        return answer(relay.reconnect(ChatRequest(chat_id, query=request.args)))

    @app.post("/async")
    async def misused():
        return answer(await Relay(upstream).send(ChatRequest.from_json(request.get_data())))

    return app


def django_app():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.db import connection
    from django.http import HttpResponse, StreamingHttpResponse
    from django.urls import path

    def execute(*statement):
        with connection.cursor() as cursor:
            cursor.execute(*statement)

    relay = relay_for(execute, "%s")

    def answer(response):
        view.has_run = True
        if response is None:
            return HttpResponse(status=204)
        return StreamingHttpResponse(
            response.body, status=response.status_code, headers=response.headers
        )

    def resume(request, chat_id):
        return answer(relay.reconnect(ChatRequest(chat_id, query=request.GET)))

    async def misused(request):
        return answer(await Relay(upstream).send(ChatRequest.from_json(request.body)))

    urls = (
        path("chat", lambda request: answer(relay.send(ChatRequest.from_json(request.body)))),
        path("chat/<chat_id>/stream", resume),
        path("async", misused),
    )
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["DATABASE"]}
    settings.configure(
        ROOT_URLCONF=urls, ALLOWED_HOSTS=["127.0.0.1"], DATABASES={"default": database}
    )
    return get_wsgi_application()
