#include "follow.h"

#include "base/clock.h"
#include "present.h"
#include "screen.h"

#define SPAN_DEFAULT USEC_PER_MINUTE
#define INTERVAL_DEFAULT (2 * USEC_PER_SEC)
/* A fleet lacks the last five to ten minutes, and every frame costs its servers a query. */
#define FLEET_SPAN_DEFAULT (15 * USEC_PER_MINUTE)
#define FLEET_INTERVAL_DEFAULT USEC_PER_MINUTE
#define INTERVAL_MIN (100 * USEC_PER_MSEC)

struct follower {
	struct invocation *call;
	int (*answer)(struct invocation *call, struct error *err);
	int64_t interval;
	bool redraws;
	struct arena strings; /* those of the options, which outlive the frames */
};

/* In place, since the notifiers point to it. It also measures the terminal anew. */
static void clear_output(struct output *out)
{
	struct output old = *out;

	output_deinit(out);
	output_init(out);
	out->json_mode = old.json_mode;
	out->legend = old.legend;
	out->utc = old.utc;
	out->quiet = old.quiet;
}

/* Leaves nothing more to be written. */
static void follower_deinit(struct follower *follower)
{
	struct output *out = follower->call->out;

	screen_leave();
	clear_output(out);
	out->json_mode = JSON_OFF;
	out->strings = follower->strings;
}

static int read_options(struct follower *follower, struct error *err)
{
	const char *interval = option_value(follower->call, "interval");
	int r = interval ? parse_span(interval, &follower->interval, err) : 0;

	if (r < 0)
		return error_set(err, r, "--interval: %s", err->message);
	if (follower->interval < INTERVAL_MIN || follower->interval > USEC_PER_DAY)
		return error_set(err, -ERANGE, "--interval must be from 100ms to 1d");
	if (option_value(follower->call, "until"))
		return error_set(err, -EINVAL,
				 "--follow runs up to the present, so it does not go with --until");
	return 0;
}

static int gather_frame(struct follower *follower, struct error *err)
{
	struct invocation *call = follower->call;
	int64_t now = wall_usec();

	clear_output(call->out);
	call->selection.since =
		now - (option_value(call, "fleet") ? FLEET_SPAN_DEFAULT : SPAN_DEFAULT);
	return option_time(call, "since", now, &call->selection.since, err)
		       ?: follower->answer(call, err);
}

/* The warnings and the last line keep their place at the bottom, however long the answer is. */
static int draw_frame(const struct follower *follower, struct error *err)
{
	struct output *out = follower->call->out;
	size_t body;

	must(fflush(out->stream) == 0 ? out : NULL);
	body = out->size;
	for (size_t i = 0; i < json_object_array_length(out->warnings) && !out->quiet; i++)
		output_paragraph(
			out, STYLE_STRONG, 0,
			json_object_get_string(json_object_array_get_idx(out->warnings, i)));
	if (out->legend)
		output_line(out, STYLE_FAINT, "%s  every %s  q quits",
			    format_time(out, "%T", wall_usec()).text,
			    format_span(follower->interval).text);
	must(fflush(out->stream) == 0 ? out : NULL);

	int r = screen_draw(out->text, body, out->size, out->terminal.lines);

	return r < 0 ? error_set(err, r, "Cannot write to standard output: %s", strerror(-r)) : 0;
}

static int write_frame(const struct follower *follower, struct error *err)
{
	struct output *out = follower->call->out;

	if (follower->redraws)
		return draw_frame(follower, err);
	if (out->json_mode == JSON_OFF)
		output_newline(out);
	return output_finish(out, err);
}

/* A store that is being replaced is missing for a moment. */
static void tell_of_failure(struct output *out, const struct error *err)
{
	clear_output(out);
	json_set_text(out->json, "error", err->message);
	output_warn(out, "%s", err->message);
}

int follow(struct invocation *call, int (*answer)(struct invocation *call, struct error *err),
	   struct error *err)
{
	struct output *out = call->out;
	CLEANUP(follower_deinit)
	struct follower follower = {
		.call = call,
		.answer = answer,
		.interval = option_value(call, "fleet") ? FLEET_INTERVAL_DEFAULT : INTERVAL_DEFAULT,
		.redraws = out->json_mode == JSON_OFF && out->terminal.lines != SIZE_MAX,
		.strings = out->strings,
	};

	out->strings = (struct arena){ 0 };
	if (out->json_mode != JSON_OFF)
		out->json_mode = JSON_SHORT;

	int r = read_options(&follower, err) ?: gather_frame(&follower, err);

	if (r >= 0 && follower.redraws)
		screen_enter();
	while (r >= 0 && (r = write_frame(&follower, err)) >= 0 && screen_wait(follower.interval))
		if (gather_frame(&follower, err) < 0)
			tell_of_failure(out, err);
	return r;
}
