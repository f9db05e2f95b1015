/* Finding the very file that a request means. */
#pragma once

#include "binary/loader.h"

/*
 * Tries the routes from number `*route` on, and leaves it at the one after. A live request's file
 * is checked here; a recording's build id is for the caller to check. Can hang. `debug_home` is
 * perf's ~/.debug, or NULL.
 */
bool locate_file(const struct loader_request *request, const char *debug_home, unsigned *route,
		 struct located *ret);

/* A memfd with a copy of this process's vDSO, or -1. */
int locate_vdso(void);

/* Whether a file's build id is the one in a recording, which perf pads or cuts to 20 bytes. */
bool build_id_matches(const char *actual, const char *recorded);
