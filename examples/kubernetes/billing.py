"""The handler that the StatefulSet runs."""


def handle(batch):
    for record in batch:
        print(record.topic(), record.partition(), record.offset(), record.value())
