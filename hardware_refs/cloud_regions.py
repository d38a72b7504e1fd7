"""Where Amazon's and Microsoft's cloud regions lie. Model-compiled from the providers' lists of regions."""

_REGIONS = {
    "aws": """
        us-east-1=US-VA us-east-2=US-OH us-west-1=US-CA us-west-2=US-OR us-gov-east-1=US-OH us-gov-west-1=US-OR
        ca-central-1=CA-QC ca-west-1=CA-AB mx-central-1=MX sa-east-1=BR eu-west-1=IE eu-west-2=GB eu-west-3=FR
        eu-central-1=DE eu-central-2=CH eu-north-1=SE eu-south-1=IT eu-south-2=ES af-south-1=ZA il-central-1=IL
        me-south-1=BH me-central-1=AE ap-east-1=HK ap-east-2=TW ap-south-1=IN ap-south-2=IN ap-northeast-1=JP
        ap-northeast-2=KR ap-northeast-3=JP ap-southeast-1=SG ap-southeast-2=AU ap-southeast-3=ID
        ap-southeast-4=AU ap-southeast-5=MY ap-southeast-6=NZ ap-southeast-7=TH cn-north-1=CN-BJ cn-northwest-1=CN-NX
    """,
    "azure": """
        eastus=US-VA eastus2=US-VA centralus=US-IA northcentralus=US-IL southcentralus=US-TX westcentralus=US-WY
        westus=US-CA westus2=US-WA westus3=US-AZ canadacentral=CA-ON canadaeast=CA-QC mexicocentral=MX
        brazilsouth=BR northeurope=IE westeurope=NL uksouth=GB ukwest=GB francecentral=FR francesouth=FR
        germanywestcentral=DE germanynorth=DE switzerlandnorth=CH switzerlandwest=CH norwayeast=NO norwaywest=NO
        swedencentral=SE polandcentral=PL italynorth=IT spaincentral=ES southafricanorth=ZA southafricawest=ZA
        uaenorth=AE qatarcentral=QA israelcentral=IL centralindia=IN southindia=IN westindia=IN eastasia=HK
        southeastasia=SG japaneast=JP japanwest=JP koreacentral=KR koreasouth=KR australiaeast=AU
        australiasoutheast=AU australiacentral=AU newzealandnorth=NZ
    """,
}

# From a name such as "aws:us-east-1" to an ISO code.
CLOUD_PLACES = {
    f"{provider}:{region}": place
    for provider, entries in _REGIONS.items()
    for region, place in (entry.split("=") for entry in entries.split())
}
