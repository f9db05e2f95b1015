/* What a user says about a fleet's server, checked and taken apart. */
#pragma once

#include "fleet/client.h"

struct endpoint {
	char *url; /* without a query */
	char *database;
	char *credentials; /* "USER:PASSWORD", or NULL */
};

void endpoint_deinit(struct endpoint *endpoint);

/* `endpoint` starts zeroed, and needs endpoint_deinit() either way. */
int endpoint_read(struct endpoint *endpoint, const struct fleet_address *address,
		  struct error *err);
