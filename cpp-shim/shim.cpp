// Forwards the schedd's ClassAdLogPlugin callbacks to Rust.
//
// HTCondor's declarations are repeated here so that the build needs none of its headers.
// The class has no data members, so the order of its virtual functions is the whole ABI.
#include "ccsync.h"

class ClassAdLogPlugin {
public:
    ClassAdLogPlugin();  // registers the instance with the schedd
    virtual ~ClassAdLogPlugin();
    virtual void earlyInitialize() = 0;
    virtual void initialize() = 0;
    virtual void shutdown() = 0;
    virtual void newClassAd(const char *key) = 0;
    virtual void destroyClassAd(const char *key) = 0;
    virtual void setAttribute(const char *key, const char *name, const char *value) = 0;
    virtual void deleteAttribute(const char *key, const char *name) = 0;
    virtual void beginTransaction() = 0;
    virtual void endTransaction() = 0;
};

char *param(const char *name);
// HTCondor's dprintf, under the name that does not clash with the one in <stdio.h>.
extern "C" void __wrap_dprintf(int level, const char *format, ...);

namespace {

constexpr int D_ALWAYS = 0;

char *host_param(const char *name) noexcept {
    try {
        return param(name);
    } catch (...) {
        return nullptr;
    }
}

void host_log(const char *line) noexcept {
    try {
        __wrap_dprintf(D_ALWAYS, "%s\n", line);
    } catch (...) {
    }
}

constexpr ccsync_host host = {host_param, host_log};

class Shim final : public ClassAdLogPlugin {
    void earlyInitialize() override { ccsync_early_initialize(&host); }
    void initialize() override { ccsync_initialize(); }
    void shutdown() override { ccsync_shutdown(); }
    void newClassAd(const char *key) override { ccsync_new_ad(key); }
    void destroyClassAd(const char *key) override { ccsync_destroy_ad(key); }
    void setAttribute(const char *key, const char *name, const char *value) override {
        ccsync_set_attribute(key, name, value);
    }
    void deleteAttribute(const char *key, const char *name) override {
        ccsync_delete_attribute(key, name);
    }
    void beginTransaction() override { ccsync_begin_transaction(); }
    void endTransaction() override { ccsync_end_transaction(); }
};

Shim instance;

}  // namespace
