# The provider checks the form of the ids that it is given, so the mocks need real-looking ones.
mock_provider "azurerm" {
  mock_data "azurerm_client_config" {
    defaults = { tenant_id = "00000000-0000-0000-0000-00000000000a", object_id = "00000000-0000-0000-0000-00000000000b" }
  }
  mock_resource "azurerm_resource_group" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g" }
  }
  mock_resource "azurerm_storage_account" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/account" }
  }
  mock_resource "azurerm_storage_container" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/account/blobServices/default/containers/bucket" }
  }
  mock_resource "azurerm_key_vault" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.KeyVault/vaults/own" }
  }
  mock_resource "azurerm_user_assigned_identity" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/identity" }
  }
  mock_resource "azurerm_subnet" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/own/subnets/machines" }
  }
  mock_resource "azurerm_public_ip" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Network/publicIPAddresses/outbound" }
  }
  mock_resource "azurerm_nat_gateway" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Network/natGateways/outbound" }
  }
  mock_resource "azurerm_network_security_group" {
    defaults = { id = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Network/networkSecurityGroups/machines" }
  }
}

mock_provider "random" {
  mock_resource "random_id" {
    defaults = { hex = "0123abcd" }
  }
  mock_resource "random_password" {
    defaults = { result = "Mock-password-1" }
  }
}

variables {
  region      = "westeurope"
  delete_data = true
  package     = { amd64 = { url = "https://example.com/1.deb", sha256 = "1111111111111111111111111111111111111111111111111111111111111111" } }
  principals  = { submitter = { team = "00000000-0000-0000-0000-00000000000c" } }
  cells = {
    a = {
      workers = 3
      secrets = {
        KEY        = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.KeyVault/vaults/team/secrets/key"
        "acme/KEY" = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.KeyVault/vaults/team/secrets/key"
      }
    }
    b = { workers = 0, spot = true, machine_type = "Standard_E32-16ads_v5", disk_gib = 500, image = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Compute/images/mine" }
  }
}

run "what_azure_cannot_do_is_refused" {
  command = plan

  variables {
    network = { subnets = ["subnet-123"] }
    package = { for arch in ["amd64", "arm64"] : arch => { url = "https://example.com/1.deb", sha256 = "1111111111111111111111111111111111111111111111111111111111111111" } }
    cells = {
      arm          = { workers = 1, arch = "arm64" }
      arm-size     = { workers = 1, machine_type = "Standard_D16ps_v6" }
      arm-planner  = { workers = 1, planner_machine_type = "Standard_B2pls_v2" }
      burstable    = { workers = 1, machine_type = "Standard_B16s_v2" }
      confidential = { workers = 1, machine_type = "Standard_DC16as_v5" }
      old          = { workers = 1, machine_type = "Standard_DS4_v2" }
      image        = { workers = 1, image = "debian-12" }
      secret       = { workers = 1, secrets = { KEY = "https://team.vault.azure.net/secrets/key" } }
      vault        = { workers = 1, secrets = { KEY = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.KeyVault/vaults/team" } }
    }
  }

  expect_failures = [
    terraform_data.check_network,
    terraform_data.check_cell["arm"],
    terraform_data.check_cell["arm-size"],
    terraform_data.check_cell["arm-planner"],
    terraform_data.check_cell["burstable"],
    terraform_data.check_cell["confidential"],
    terraform_data.check_cell["old"],
    terraform_data.check_cell["image"],
    terraform_data.check_secrets["secret-worker"],
    terraform_data.check_secrets["vault-worker"],
  ]
}

run "bad_variables_are_refused" {
  command = plan

  variables {
    zones      = ["westeurope-1"]
    principals = { submitter = { me = "me@example.com" } }
  }

  expect_failures = [var.zones, var.principals]
}

run "the_most_cells_fit_azures_limits" {
  command = plan

  variables {
    name  = "sixteen--letters"
    cells = { for letter in split("", "abcdefghijklmnop") : "a-cell-so-long-${letter}" => { workers = 1 } }
  }

  assert {
    condition     = alltrue([for it in azurerm_role_assignment.bucket : length(it.condition) < 6144 if it.condition != null])
    error_message = "A condition takes over three quarters of the room that Azure gives it."
  }
  assert {
    condition     = output.bucket == "az://sixteen-letters-westeurope"
    error_message = "A container's name cannot have two hyphens in a row."
  }
}

run "an_existing_bucket_and_subnet" {
  command = plan

  variables {
    zones   = []
    network = { subnets = ["/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/mine/subnets/mine"] }
    cells   = { a = { workers = 1 } }
    existing_bucket = {
      url                 = "s3://fleet"
      endpoint            = "https://s3.example.com"
      planner_credentials = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.KeyVault/vaults/team/secrets/planner"
      worker_credentials  = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.KeyVault/vaults/team/secrets/worker"
    }
  }

  assert {
    condition     = length(azurerm_storage_account.bucket) + length(azurerm_role_definition.bucket) + length(azurerm_role_assignment.bucket) + length(azurerm_role_assignment.delegator) == 0
    error_message = "With an existing bucket, nobody may get a right to Azure's storage."
  }
  assert {
    condition     = keys(output.identities) == ["a-planner", "a-worker"]
    error_message = "Only machines need identities."
  }
  assert {
    condition = [for it in azurerm_role_assignment.secret : [it.principal_id, basename(it.scope)]] == [
      for role in ["planner", "worker"] : [azurerm_user_assigned_identity.this["a-${role}"].principal_id, role]
    ]
    error_message = "Each role must read its own credentials, and not the other's."
  }
  assert {
    condition     = !strcontains(module.settings["a-worker"].json, "AZURE_") && jsondecode(module.settings["a-worker"].json).credentials == var.existing_bucket.worker_credentials
    error_message = "The settings must refer to the existing bucket's credentials alone."
  }
  assert {
    condition = length(azurerm_virtual_network.region) + length(azurerm_nat_gateway.outbound) == 0 && alltrue([
      for set in azurerm_linux_virtual_machine_scale_set.group : set.network_interface[0].ip_configuration[0].subnet_id == var.network.subnets[0] && !set.zone_balance
    ])
    error_message = "Machines must be in the given subnet, in no zone."
  }
}

run "a_region" {
  assert {
    condition = alltrue([
      for it in azurerm_storage_account.bucket : !it.shared_access_key_enabled && !it.allow_nested_items_to_be_public && it.https_traffic_only_enabled
    ]) && azurerm_storage_container.bucket[0].container_access_type == "private"
    error_message = "The bucket must be private, with no shared key."
  }
  assert {
    condition     = alltrue([for it in azurerm_storage_account.bucket[0].blob_properties : !it.versioning_enabled && length(it.delete_retention_policy) == 0])
    error_message = "The bucket must keep no old heartbeats."
  }
  assert {
    condition     = terraform_data.keep_data[0].triggers_replace[0] == azurerm_storage_container.bucket[0].id
    error_message = "The guard against a destroy must depend on the container."
  }
  assert {
    condition     = output.fleet_entry == <<-TOML
      [regions.westeurope]
      bucket = "az://holdfast-westeurope"
      credentials = "environment"
      settings = { AZURE_STORAGE_ACCOUNT_NAME = "holdfast0123abcd" }
    TOML
    error_message = "The fleet entry is wrong."
  }

  assert {
    condition     = keys(output.identities) == ["a-planner", "a-worker", "b-planner", "b-worker", "dashboard", "submitter"]
    error_message = "An identity is missing."
  }
  assert {
    condition = alltrue(flatten([
      for name, grant in module.access.grants : [
        for verb, prefixes in grant : [
          for it in [azurerm_role_assignment.bucket["${name}/${verb}"]] : [
            it.scope == azurerm_storage_container.bucket[0].id,
            it.principal_id == azurerm_user_assigned_identity.this[name].principal_id,
            it.role_definition_id == azurerm_role_definition.bucket[verb].role_definition_resource_id,
            contains(prefixes, "") ? it.condition == null : (
              toset(flatten(regexall("blobs:path\\] StringStartsWith '([^']*)'", it.condition))) == toset(prefixes) &&
              startswith(it.condition, "((!(ActionMatches{'${one(azurerm_role_definition.bucket[verb].permissions[0].data_actions)}'}")
            ),
          ]
        ] if length(prefixes) > 0
      ]
    ]))
    error_message = "Each assignment must allow its role's one action on exactly the granted prefixes."
  }
  assert {
    condition     = [for key in keys(azurerm_role_assignment.bucket) : key if startswith(key, "dashboard/")] == ["dashboard/read"] && length(azurerm_role_definition.bucket["read"].permissions[0].actions) == 0
    error_message = "The dashboard may only read."
  }
  assert {
    condition     = strcontains(azurerm_role_assignment.bucket["a-worker/read"].condition, " AND NOT SubOperationMatches{'Blob.List'})) OR (")
    error_message = "A listing has no path, so it must pass the condition."
  }
  assert {
    condition = alltrue([
      for verb in ["read", "write", "delete"] :
      azurerm_role_assignment.bucket["submitter/team/${verb}"].condition == azurerm_role_assignment.bucket["submitter/${verb}"].condition &&
      azurerm_role_assignment.bucket["submitter/team/${verb}"].principal_id == var.principals.submitter.team
    ])
    error_message = "A listed principal must have the submitter's rights."
  }

  assert {
    condition = azurerm_key_vault.settings.rbac_authorization_enabled && alltrue([
      for name, it in azurerm_role_assignment.settings :
      it.scope == "${azurerm_key_vault.settings.id}/secrets/${azurerm_key_vault_secret.settings[name].name}" &&
      it.principal_id == azurerm_user_assigned_identity.this[name].principal_id &&
      azurerm_key_vault_secret.settings[name].value == module.settings[name].json
    ])
    error_message = "Each group must read its own settings alone."
  }
  assert {
    condition     = [for it in azurerm_role_assignment.secret : [it.principal_id, it.scope]] == [[azurerm_user_assigned_identity.this["a-worker"].principal_id, var.cells.a.secrets.KEY]]
    error_message = "Only the cell's workers may read its secret, by one assignment."
  }
  assert {
    condition = alltrue([
      for name, set in azurerm_linux_virtual_machine_scale_set.group :
      jsondecode(module.settings[name].json).environment.AZURE_CLIENT_ID == azurerm_user_assigned_identity.this[name].client_id &&
      strcontains(base64decode(set.custom_data), "CLOUD_SETTINGS=${azurerm_user_assigned_identity.this[name].client_id},${azurerm_role_assignment.settings[name].scope}") &&
      !strcontains(base64decode(set.custom_data), set.admin_password) && length(set.custom_data) < 65536
    ])
    error_message = "A machine must be told its identity and where its settings are, and no secret."
  }

  assert {
    condition = azurerm_network_security_rule.no_inbound.access == "Deny" && azurerm_network_security_rule.no_inbound.destination_port_range == "*" && alltrue([
      for set in azurerm_linux_virtual_machine_scale_set.group :
      set.network_interface[0].network_security_group_id == azurerm_network_security_group.machines.id &&
      length(set.network_interface[0].ip_configuration[0].public_ip_address) == 0
    ])
    error_message = "Nothing may reach a machine."
  }
  assert {
    condition     = contains(azurerm_subnet.machines[0].service_endpoints, "Microsoft.Storage") && azurerm_subnet_nat_gateway_association.outbound[0].subnet_id == azurerm_subnet.machines[0].id
    error_message = "Machines need a way out, and a free one to the bucket."
  }

  assert {
    condition = { for name, set in azurerm_linux_virtual_machine_scale_set.group : name => "${set.instances} ${set.sku} ${set.priority} ${set.upgrade_mode} ${set.zone_balance}" } == {
      a-planner = "2 Standard_B2als_v2 Regular Manual true"
      a-worker  = "3 Standard_D16s_v5 Regular Manual false"
      b-planner = "2 Standard_B2als_v2 Regular Manual true"
      b-worker  = "0 Standard_E32-16ads_v5 Spot Manual false"
    }
    error_message = "A scale set is not as its cell asks."
  }
  assert {
    condition = alltrue([
      for set in [azurerm_linux_virtual_machine_scale_set.group["a-worker"]] :
      set.source_image_reference[0].offer == "debian-12" && set.termination_notification[0].timeout == "PT5M" &&
      jsondecode(module.settings["a-worker"].json).environment.HOLDFAST_NOTICE_PERIOD == "150s"
    ])
    error_message = "A worker must run Debian 12, and drain within its notice."
  }
  assert {
    condition = alltrue([
      for set in [azurerm_linux_virtual_machine_scale_set.group["b-worker"]] :
      set.source_image_id == var.cells.b.image && set.os_disk[0].disk_size_gb == 500 && set.eviction_policy == "Delete" &&
      length(set.termination_notification) == 0 && !strcontains(module.settings["b-worker"].json, "NOTICE_PERIOD")
    ])
    error_message = "A spot worker must have its image and disk, and count on no long notice."
  }
}

run "a_change_reaches_the_settings_and_no_machine" {
  variables {
    package = { amd64 = { url = "https://example.com/2.deb", sha256 = "2222222222222222222222222222222222222222222222222222222222222222" } }
    cells = {
      a = { workers = 1, labels = { tier = "gold" }, image = "Canonical:ubuntu-24_04-lts:server:latest" }
    }
  }

  assert {
    condition     = alltrue([for text in ["2.deb", "tier=gold"] : strcontains(azurerm_key_vault_secret.settings["a-worker"].value, text)])
    error_message = "The settings must follow the inputs."
  }
  assert {
    condition = alltrue([
      for set in [azurerm_linux_virtual_machine_scale_set.group["a-worker"]] :
      set.instances == 3 && set.source_image_reference[0].offer == "debian-12" && !strcontains(base64decode(set.custom_data), "2.deb")
    ])
    error_message = "The scale set must stay as it was."
  }

  expect_failures = [check.worker_counts]
}
