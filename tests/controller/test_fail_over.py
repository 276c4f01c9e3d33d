import signal

from kwota.kube.resources import LEASES
from tests.support.controller import Controller, eventually


async def test_a_standby_serves_webhooks_and_takes_over_at_sigterm(control_plane, run_controller, team):
    run_controller(None)
    lease = {"leaderElect": True, "resourceNamespace": team.name, "leaseDuration": "10m", "renewDeadline": "5m"}
    with Controller(control_plane, {"leaderElection": lease}) as leader:
        await team.flavor()
        await team.queue(cpu=1)
        await team.workload("first", cpu=1)
        await team.wait("first", "Admitted")
        with Controller(control_plane, {"leaderElection": lease}) as standby:  # the webhooks now point at it
            await eventually(lambda: "standing by" in standby.output())
            await team.workload("second", cpu=1)
            await team.wait("second", "QuotaReserved", "False")
            assert "deciding" not in standby.output()

            assert leader.stop(signal.SIGTERM) == 0
            await eventually(lambda: "deciding" in standby.output())
            await team.add_condition("first", "Finished")
            await team.wait("second", "Admitted")

            await team.client.merge(
                LEASES.path(team.name, "c1f6bfd2.kueue.x-k8s.io"), {"spec": {"holderIdentity": "x"}}
            )
            assert standby.process.wait(30) == 1
            assert "no longer the leader" in standby.output()
            assert "Traceback" not in leader.output() + standby.output()
