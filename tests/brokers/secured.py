"""One node with TLS, three SASL mechanisms and ACLs."""

import base64
import json
import subprocess
import time
from pathlib import Path
from typing import Any

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.brokers.backend import Backend
from tests.brokers.cluster import Cluster
from tests.brokers.settings import Settings
from tests.brokers.topics import TIMEOUT, results

USER = "alice"
PASSWORD = "only-for-tests"


class SecuredCluster(Cluster):
    """PLAINTEXT and SSL clients are superusers. SASL clients are `USER`, who has only grants."""

    @property
    def certificate(self) -> Path:
        return self._backend.config_folder / "certificate.pem"

    def ssl_config(self) -> dict[str, Any]:
        return self._listener_config("SSL") | {"ssl.ca.location": str(self.certificate)}

    def sasl_config(self, mechanism: str = "PLAIN", password: str = PASSWORD) -> dict[str, Any]:
        """A client config for PLAIN, SCRAM-SHA-256 or OAUTHBEARER (which has no password)."""
        config = self._listener_config("SASL_PLAINTEXT") | {"sasl.mechanism": mechanism}
        if mechanism == "OAUTHBEARER":
            return config | {"oauth_cb": unsigned_token}
        return config | {"sasl.username": USER, "sasl.password": password}

    def grant(self, resource: str, name: str, operation: str = "read", prefix: bool = False):
        """Allow `USER` an operation, as in `grant("topic", "orders", "describe")`."""
        acl = _acl(resource, name, operation, prefix)
        self._request(lambda admin: admin.create_acls([AclBinding(*acl)]))
        self._eventually(lambda admin: _is_in_force(admin, acl))

    def revoke(self, resource: str, name: str, operation: str = "read", prefix: bool = False):
        """Undo the `grant` that had the same arguments."""
        acl = _acl(resource, name, operation, prefix)
        self._request(lambda admin: admin.delete_acls([AclBindingFilter(*acl)]))
        self._eventually(lambda admin: not _is_in_force(admin, acl))

    def register_scram_user(self) -> None:
        hashing = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
        credential = UserScramCredentialUpsertion(USER, hashing, PASSWORD.encode())
        self._request(lambda admin: admin.alter_user_scram_credentials([credential]))
        self._eventually(lambda admin: results(admin.describe_user_scram_credentials([USER])))

    def _listener_config(self, listener: str) -> dict[str, Any]:
        return {"bootstrap.servers": self.address(1, listener), "security.protocol": listener}


def security_settings(backend: Backend) -> Settings:
    listener = "listener.name.sasl_plaintext"
    package = "org.apache.kafka.common.security"
    return {
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,OAUTHBEARER",
        f"{listener}.plain.sasl.jaas.config": (
            f'{package}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        ),
        f"{listener}.scram-sha-256.sasl.jaas.config": f"{package}.scram.ScramLoginModule required;",
        f"{listener}.oauthbearer.sasl.jaas.config": (
            f"{package}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        **keystore_settings(backend),
    }


def keystore_settings(backend: Backend) -> Settings:
    return {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": backend.config_path("keystore.pem"),
    }


def generate_keystore(folder: Path) -> None:
    """Write a self-signed certificate.pem for 127.0.0.1, and keystore.pem with its key."""
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=localhost "
        "-addext subjectAltName=IP:127.0.0.1,DNS:localhost -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), cwd=folder, capture_output=True, check=True)
    parts = [(folder / name).read_text() for name in ("key.pem", "certificate.pem")]
    (folder / "keystore.pem").write_text("".join(parts))


def unsigned_token(_oauth_config: str | None) -> tuple[str, float]:
    """An `oauth_cb` whose token Kafka's default validator accepts."""
    expiry = int(time.time()) + 3600
    header, claims = (
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
        for part in ({"alg": "none"}, {"sub": USER, "exp": expiry})
    )
    return f"{header}.{claims}.", float(expiry)


def _acl(resource: str, name: str, operation: str, prefix: bool) -> tuple:
    return (
        ResourceType[resource.upper()],
        name,
        ResourcePatternType.PREFIXED if prefix else ResourcePatternType.LITERAL,
        f"User:{USER}",
        "*",
        AclOperation[operation.upper()],
        AclPermissionType.ALLOW,
    )


def _is_in_force(admin: AdminClient, acl: tuple) -> bool:
    return bool(admin.describe_acls(AclBindingFilter(*acl)).result(TIMEOUT))
