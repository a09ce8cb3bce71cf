"""Takes an order, writes it to Redis and PostgreSQL, and answers with what it reads back. It retries nothing."""

import os
import pathlib
import select
import threading
import time
import urllib.parse

import psycopg2
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

POD, VERSION = os.environ["POD_NAME"], os.environ["VERSION"]
kept = threading.local()


def cache():
    """Each order looks Redis up and connects afresh."""
    return redis.Redis("redis", password=os.environ["REDIS_PASSWORD"], decode_responses=True, retry=Retry(NoBackoff(), 0))


def database():
    """Each thread keeps its connection for as long as PostgreSQL does. An idle one is readable once it has ended."""
    connection = getattr(kept, "connection", None)
    if connection is None or connection.closed or select.select([connection], [], [], 0)[0]:
        password = pathlib.Path("/secrets/postgres-password").read_text()
        kept.connection = psycopg2.connect(host=f"postgresql.{os.environ['NAMESPACE']}.svc.cluster.local", user="postgres", password=password)
        kept.connection.autocommit = True
    return kept.connection


def take(order, seconds):
    with cache() as r:
        cached = r.lindex("orders", r.rpush("orders", f"{order} {POD}") - 1)
    time.sleep(seconds)
    with database().cursor() as cursor:
        cursor.execute("INSERT INTO orders (entry) VALUES (%s) RETURNING line", (f"{order} {POD}",))
        cursor.execute("SELECT entry FROM orders WHERE line = %s", cursor.fetchone())
        return f"{VERSION},{cached},{cursor.fetchone()[0]}"


def application(request, respond):
    status, text = "200 OK", "ok"
    if request["PATH_INFO"] == "/orders":
        form = dict(urllib.parse.parse_qsl(request["wsgi.input"].read().decode()))
        try:
            text = take(form["order"], float(form["seconds"]))
        except redis.RedisError as error:
            status, text = "503 Service Unavailable", f"redis: {error}"
        except psycopg2.Error as error:
            status, text = "503 Service Unavailable", f"postgresql: {error}"
    respond(status, [("Content-Length", str(len(text.encode())))])
    return [text.encode()]
