#include "pmud/service.h"

#include <malloc.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "binary/bpf-programs.h"
#include "pmud/arguments.h"
#include "pmud/bpf/copier.h"
#include "pmud/log.h"
#include "pmud/opener.h"
#include "pmud/privilege.h"
#include "pmud/report.h"
#include "pmud/session.h"
#include "pmud/settings.h"

static const int handled_signals[] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1 };

struct service {
	struct arguments arguments;
	const struct event_kernel *kernel;
	struct opener *opener;
	sd_event *loop;
	struct config config;
	struct exclusion exclusion;
	struct copier *copier;
	struct bpf_programs *programs;
	struct error no_bpf_reason;
	struct session *session;
};

static int stop_sampling(struct service *service, struct error *err)
{
	int r = service->session ? session_finish(TAKE_PTR(service->session), err) : 0;

	if (service->programs)
		bpf_programs_disown(service->programs);
	copier_freep(&service->copier);
	service->copier = NULL;
	return r;
}

static void service_deinit(struct service *service)
{
	(void)stop_sampling(service, NULL);
	sd_event_unref(service->loop);
	opener_freep(&service->opener);
	bpf_programs_freep(&service->programs);
	exclusion_deinit(&service->exclusion);
	config_deinit(&service->config);
	arguments_deinit(&service->arguments);
}

static void announce(const struct service *service)
{
	const struct event_set *events = session_events(service->session);
	const struct config *config = &service->config;
	struct error summary;

	error_format(&summary, "Sampling %s at %u Hz",
		     report_stream_events(events, STREAM_CPU).message, config->sampling.frequency);
	log_message(LOG_INFO, "%s into %s", summary.message, config->store.path);
	for (enum stream stream = STREAM_CPU; stream <= STREAM_MEMORY; stream++) {
		const char *why = event_set_stream(events, stream)->why.message;

		if (*why)
			log_message(LOG_INFO, "%s", why);
	}
	if (!service->copier && config->sampling.bpf)
		log_message(LOG_WARNING, "The kernel copies stacks, at a higher cost: %s",
			    service->no_bpf_reason.message);
	sd_notifyf(false, "READY=1\nSTATUS=%s", summary.message);
}

static int check_events(const struct service *service, struct error *err)
{
	static const char *const keys[] = { "EventFiles", "Event", "ExtraEvents", "Counters",
					    "Events" };
	CLEANUP(settings_deinit) struct settings settings = { 0 };
	const char *culprit = NULL;
	int r = settings_init(&service->config, &settings, err);

	settings.sampler.events.kernel = service->kernel;
	if (r >= 0)
		r = event_options_check(&settings.sampler.events, &culprit, err);
	for (size_t i = 0; r < 0 && culprit && i < ARRAY_SIZE(keys); i++)
		if (config_blame(&service->config, keys[i], culprit, err))
			break;
	return r;
}

static int load_copier(struct service *service, struct error *err)
{
	const struct config *config = &service->config;
	struct error *why = &service->no_bpf_reason;
	int r = settings_exclusion(config, &service->exclusion, err);

	if (r < 0)
		return r;
	if (config->sampling.bpf)
		r = copier_new(config->sampling.stack_size, 1 + config->sampling.extra_events.count,
			       &service->exclusion, NULL, &service->copier, why);
	else
		error_format(why, "BPF is turned off by --no-bpf or BPF=no");
	if (r < 0 && service->exclusion.count > 0)
		return error_set(err, r,
				 "[Exclude] needs BPF, as the kernel would copy every stack. %s",
				 why->message);
	return 0;
}

static int start_sampling(struct service *service, struct error *err)
{
	const struct config *config = &service->config;
	int r = load_copier(service, err);

	if (r < 0)
		return r;

	struct session_options options = {
		.config = config,
		.copier = service->copier ? copier_descriptors(service->copier) : NULL,
		.watch = service->copier ? copier_start_watch(service->copier, service->programs)
					 : NULL,
		.no_bpf_reason = service->no_bpf_reason.message,
		.exclusion = &service->exclusion,
		.programs = service->programs,
		.kernel = service->kernel,
		.notifier = &log_warnings,
	};

	r = session_start(&options, service->loop, &service->session, err);
	if (r < 0) {
		struct error located;

		/* If the check fails in the same way, it also tells which line is to blame. */
		if (check_events(service, &located) < 0 && endswith(located.message, err->message))
			*err = located;
		(void)stop_sampling(service, NULL);
		return r;
	}
	announce(service);
	return 0;
}

static void swap_config(struct service *service, struct config *other)
{
	struct config current = service->config;

	service->config = *other;
	*other = current;
}

/* A configuration that is wrong, or that this machine cannot honour, leaves the old in force. */
static int reload(struct service *service, struct error *err)
{
	CLEANUP(config_deinit) struct config other = { 0 };

	if (arguments_load_config(&service->arguments, &other, err) < 0) {
		log_message(LOG_ERR, "Keeping the old configuration: %s", err->message);
		return 0;
	}
	sd_notify(false, "RELOADING=1");
	if (stop_sampling(service, err) < 0)
		log_message(LOG_ERR, "%s", err->message);
	swap_config(service, &other);

	int r = start_sampling(service, err);

	/* Without the opener, no configuration would do. */
	if (r == 0 || r == -EPIPE)
		return r;
	log_message(LOG_ERR, "Keeping the old configuration: %s", err->message);
	swap_config(service, &other);
	return start_sampling(service, err);
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *info,
		     void *userdata)
{
	struct service *service = userdata;
	struct error err;

	if (info->ssi_signo == SIGUSR1) {
		session_flush(service->session);
		return 0;
	}
	if (info->ssi_signo != SIGHUP)
		return sd_event_exit(service->loop, EXIT_SUCCESS);
	if (reload(service, &err) == 0)
		return 0;
	log_message(LOG_ERR, "%s", err.message);
	return sd_event_exit(service->loop, EXIT_FAILURE);
}

static int make_loop(struct service *service)
{
	sigset_t mask;
	int r = sd_event_new(&service->loop);

	/* A log reader that goes away, or a limit on file size, must not end the daemon. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&mask);
	for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(handled_signals); i++) {
		sigaddset(&mask, handled_signals[i]);
		pthread_sigmask(SIG_BLOCK, &mask, NULL);
		r = sd_event_add_signal(service->loop, NULL, handled_signals[i], on_signal,
					service);
	}
	return r < 0 ? r : sd_event_set_watchdog(service->loop, true);
}

static int on_opener_gone(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
			  UNUSED void *userdata)
{
	log_message(LOG_WARNING,
		    "pmud-opener has ended. Sampling goes on until events must be opened again");
	return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

static int split_privilege(struct service *service, struct error *err)
{
	int r = opener_start(&service->opener, err);

	if (r < 0)
		return r;
	service->kernel = &service->opener->kernel;
	r = sd_event_add_io(service->loop, NULL, service->opener->socket, EPOLLRDHUP,
			    on_opener_gone, NULL);
	if (r < 0)
		return error_set(err, r, "Cannot set up the event loop: %s", strerror(-r));
	return privilege_drop(service->opener->pid, err);
}

/* Returns an exit status, or a negative errno that is described in `err`. */
static int serve(struct service *service, struct error *err)
{
	int64_t duration = service->arguments.duration;
	int r = make_loop(service);

	if (r < 0)
		return error_set(err, r, "Cannot set up the event loop: %s", strerror(-r));
	/* Now, since listing them needs CAP_SYS_ADMIN. */
	service->programs = bpf_programs_new("/");
	if (!service->programs)
		return error_oom(err);
	bpf_programs_list(service->programs);
	r = service->kernel ? 0 : split_privilege(service, err);
	if (r >= 0)
		r = start_sampling(service, err);
	if (r < 0)
		return r;

	/* A timer without a handler ends the loop, with its userdata as the status. */
	if (duration > 0)
		r = sd_event_add_time_relative(service->loop, NULL, CLOCK_MONOTONIC, duration,
					       USEC_PER_MSEC, NULL, NULL);
	if (r >= 0)
		r = sd_event_loop(service->loop);
	if (r < 0)
		return error_set(err, r, "The event loop failed: %s", strerror(-r));

	sd_notify(false, "STOPPING=1");
	return stop_sampling(service, err) ?: r;
}

static int run(struct service *service, int argc, char **argv, struct error *err)
{
	int r = arguments_parse(argc, argv, &service->arguments, err);

	if (r != 0)
		return MIN(r, EXIT_SUCCESS);
	r = arguments_load_config(&service->arguments, &service->config, err);
	if (r < 0)
		return r;
	return service->arguments.check_config ? check_events(service, err) : serve(service, err);
}

int service_main(int argc, char **argv, const struct event_kernel *kernel)
{
	CLEANUP(service_deinit) struct service service = { .kernel = kernel };
	struct error err;

	log_open();
	/* Left to itself this threshold only rises, and large tables then fragment the heap. */
	mallopt(M_MMAP_THRESHOLD, 128 * KIB);

	int r = run(&service, argc, argv, &err);

	if (r >= 0)
		return r;
	log_message(LOG_ERR, "%s", err.message);
	return EXIT_FAILURE;
}
