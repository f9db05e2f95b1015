/* What a push is told, by its flags and else by pmud.conf. */
#pragma once

#include "config/config.h"
#include "fleet/client.h"
#include "verb.h"

/* Starts zeroed. */
struct push_settings {
	struct config config;
	struct fleet_address address;
	const char *store;
	struct buffer labels; /* text, as in struct host */
	int64_t retry_usec;
};

int push_settings_read(struct push_settings *settings, const struct invocation *call,
		       struct error *err);
void push_settings_deinit(struct push_settings *settings);
