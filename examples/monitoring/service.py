"""A monitor inside a service that reads a log by offset, as a Kafka consumer does.

Run it twice: it reads half of the log each time, and the second run resumes from monitor.db.
"""

import json
import random

import fourfold as ff
from fourfold.monitor import Monitor

START = 1_735_689_600


def made_up_log():
    """Eight hours of payments, each labelled an hour later. After four hours the model fails in FR."""
    rng, messages = random.Random(0), []
    for payment in range(28_800):
        country, fraud = rng.choice(["DE", "FR", "US"]), rng.random() < 0.3
        skill = 0.75 if country == "FR" and payment > 14_400 else 0.95
        score = rng.uniform(0.5, 1) if fraud == (rng.random() < skill) else rng.uniform(0, 0.5)
        messages.append({"payment": payment, "time": START + payment, "score": score, "country": country})
        messages.append({"payment": payment, "time": START + payment + 3600, "fraud": fraud})
    return [json.dumps(message) for message in sorted(messages, key=lambda message: message["time"])]


def tell_someone(change):
    print(f"{change['state']}: {change['rule']} in {change['slice'] or 'all'} at {change['time']}")


log = made_up_log()
with Monitor(
    ff.Confusion(threshold=0.5),
    y_true="fraud",
    y_pred="score",
    time="time",
    id="payment",
    by="country",
    db="monitor.db",
    alerts=["recall < 0.9 over 1h"],
    on_alert=tell_someone,
) as monitor:
    print(f"live at http://127.0.0.1:{monitor.serve(0)}/")
    start = monitor.position or 0
    for offset in range(start, min(start + len(log) // 2, len(log)), 400):
        messages = log[offset : offset + 400]
        monitor.update(messages, position=offset + len(messages))

print(f"read {monitor.position:,} of {len(log):,} messages")
print(monitor.windows().last("1h").table("recall"))
