/* pmuctl web: the store in a browser. */
#include <signal.h>

#include "json.h"
#include "verb.h"
#include "web/server.h"

/* Without a range, the first page would fetch every stack that a fleet keeps. */
#define FLEET_RANGE "&from=1h"

/* So that a wrong path fails here, and not in the browser. */
static int check_paths(const struct invocation *call, const char *symfs, struct error *err)
{
	CLEANUP(source_closep) struct source *source = NULL;
	AUTO_CLOSEDIR DIR *folder = symfs ? opendir(symfs) : NULL;

	if (symfs && !folder)
		return error_set(err, negative_errno(), "--symfs %s: %m", symfs);
	return invocation_open_source(call, &source, err);
}

/* The link cannot wait for the verb's end, and then nothing is left to write. */
static int announce(struct output *out, const struct server *server, struct error *err)
{
	/* A browser sends what follows the # to no server, and leaves it out of Referer. */
	const char *url = output_format(out, "http://%s/#token=%s%s", server->listener.authority,
					server->token,
					option_value(server->call, "fleet") ? FLEET_RANGE : "");

	json_set_text(out->json, "url", url);
	json_set_text(out->json, "token", server->token);
	output_line(out, STYLE_STRONG, "%s", url);
	if (out->legend)
		output_line(out, STYLE_FAINT,
			    "Whoever has this link can read the store. Press Ctrl-C to stop.");
	if (!server->listener.loopback)
		output_warn(
			out,
			"The token and all answers cross the network unencrypted; an SSH tunnel is safer.");
	out->pager = false;

	int r = output_finish(out, err);

	rewind(out->stream);
	out->json_mode = JSON_OFF;
	out->quiet = true;
	return r;
}

static int run_web(struct invocation *call, struct error *err)
{
	CLEANUP(server_deinit)
	struct server server = {
		.call = call,
		.symfs = option_value(call, "symfs"),
		.listener.fd = -1,
	};
	sigset_t endings;
	int r = check_paths(call, server.symfs, err), received;

	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, NULL);
	/* If it was inherited as ignored, workers would leave no exit status. */
	signal(SIGCHLD, SIG_DFL);
	if (r >= 0)
		r = listener_open(option_value(call, "listen") ?: "0", &server.listener, err);
	if (r >= 0)
		r = server_start(&server, err);
	if (r >= 0)
		r = announce(call->out, &server, err);
	if (r < 0)
		return r;
	sigwait(&endings, &received);
	return 0;
}

const struct verb verb_web = {
	.name = "web",
	.summary = "Serve flame graphs and the other views to a browser",
	.reads_fleet = true,
	.options =
		(const struct verb_option[]){
			{ "listen", 0, "ADDRESS",
			  "PORT or IP:PORT (default: a free port of 127.0.0.1)" },
			{ "symfs", 0, "DIR",
			  "Look for binaries, debug files and sources under DIR too" },
			{ 0 },
		},
	.run = run_web,
};
