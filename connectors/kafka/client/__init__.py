"""Making and running librdkafka clients: settings, errors, admin requests and workarounds."""
